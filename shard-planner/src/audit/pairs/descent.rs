//! Branch and bound over sets of shared workers, for pools where a worker has many tenants.
//!
//! Tenants are grouped by one worker that they share, each group by a later one, and so on, until
//! a group is small enough to compare. A pair is reached along its shared workers in rising order,
//! so a tenant with too few workers left to beat the floor drops out.

use super::{BestPairs, shared};

/// Below this, comparing a group's pairs costs less than splitting it.
const SMALL_GROUP: usize = 6;

/// What placing one member in a group costs, beside comparing one worker.
const STEPS_PER_MEMBER: usize = 8;

/// Holds the memory of one split to about 400 MB.
const MAX_MEMBERS: usize = 32_000_000;

#[derive(Clone, Copy)]
struct GroupMember {
    /// The last worker that its group shares.
    worker: u32,
    tenant: u32,
    /// Where the workers after that one start in its footprint.
    next: u32,
}

/// Returns whether it ruled out every pair that is not among the best.
pub(super) fn search(best: &mut BestPairs<'_>, steps: usize) -> bool {
    let tenants = 0..best.footprints.len() as u32;
    let everyone: Vec<_> =
        tenants.map(|tenant| GroupMember { worker: 0, tenant, next: 0 }).collect();
    let mut search = Search { best, steps, exhaustive: true };
    search.visit(&everyone, 0);
    search.exhaustive
}

struct Search<'a, 'b> {
    best: &'a mut BestPairs<'b>,
    steps: usize,
    exhaustive: bool,
}

impl<'b> Search<'_, 'b> {
    /// All members of `group` share `depth` workers.
    fn visit(&mut self, group: &[GroupMember], depth: usize) {
        let is_small = group.len() <= SMALL_GROUP;
        let pairs = (1..group.len()).flat_map(|i| (0..i).map(move |j| (group[j], group[i])));
        for (a, b) in pairs {
            // In a large group, only pairs that qualify already need to be offered here.
            if !is_small && depth <= self.best.floor() {
                return self.split(group, depth);
            }
            self.compare(a, b, depth);
        }
    }

    fn compare(&mut self, a: GroupMember, b: GroupMember, depth: usize) {
        let rest_a = self.rest(a);
        let rest_b = self.rest(b);
        self.steps = self.steps.saturating_sub(rest_a.len() + rest_b.len());
        if depth + shared(rest_a, rest_b) > self.best.floor() {
            self.best.offer(a.tenant as usize, b.tenant as usize);
        }
    }

    fn split(&mut self, group: &[GroupMember], depth: usize) {
        let must_follow = self.best.floor() - depth;
        let most = (MAX_MEMBERS / group.len()).max(1);
        let mut members = Vec::new();
        for &member in group {
            let rest = self.rest(member);
            let useful = rest.len().saturating_sub(must_follow);
            self.exhaustive &= useful <= most;
            let workers = rest.iter().take(useful.min(most)).zip(member.next + 1..);
            members.extend(workers.map(|(&worker, next)| GroupMember { worker, next, ..member }));
        }
        self.steps = self.steps.saturating_sub((group.len() + members.len()) * STEPS_PER_MEMBER);
        members.sort_by_key(|member| member.worker);
        for group in members.chunk_by(|a, b| a.worker == b.worker) {
            if self.steps == 0 {
                self.exhaustive = false;
                return;
            }
            self.visit(group, depth + 1);
        }
    }

    fn rest(&self, member: GroupMember) -> &'b [u32] {
        &self.best.footprints[member.tenant as usize][member.next as usize..]
    }
}
