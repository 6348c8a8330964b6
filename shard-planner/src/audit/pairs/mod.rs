//! The pairs of tenants that share the most workers, without comparing all pairs.
//!
//! A footprint is a list of worker numbers in rising order.

mod descent;
#[cfg(test)]
mod tests;

/// Counting through an index takes well under a second up to this many steps.
const MAX_INDEX_STEPS: usize = 300_000_000;

/// Several seconds of [`descent`]. It counts steps, not time, so that results are repeatable.
const MAX_DESCENT_STEPS: usize = 800_000_000;

#[derive(Clone, Copy)]
pub(super) struct IndexPair {
    pub(super) tenants: [usize; 2],
    pub(super) shared: usize,
}

pub(super) struct ClosestPairs {
    /// Closest first.
    pub(super) pairs: Vec<IndexPair>,
    /// Tenants whose footprint is another's too. Always exact.
    pub(super) twins: usize,
    pub(super) exhaustive: bool,
}

pub(super) fn closest(footprints: &[Vec<u32>], workers: usize, top: usize) -> ClosestPairs {
    let mut best = BestPairs { footprints, top, pairs: Vec::new() };
    let twins = offer_twins(&mut best);
    let mut users = vec![0usize; workers];
    for &worker in footprints.iter().flatten() {
        users[worker as usize] += 1;
    }
    let exhaustive = if users.iter().map(|n| n * n / 2).sum::<usize>() <= MAX_INDEX_STEPS {
        count_by_index(&mut best, workers);
        true
    } else {
        descent::search(&mut best, MAX_DESCENT_STEPS)
    };
    ClosestPairs { pairs: best.pairs, twins, exhaustive }
}

pub(super) fn shared(a: &[u32], b: &[u32]) -> usize {
    let mut i = 0;
    let mut j = 0;
    let mut shared = 0;
    while let (Some(x), Some(y)) = (a.get(i), b.get(j)) {
        shared += usize::from(x == y);
        i += usize::from(x <= y);
        j += usize::from(x >= y);
    }
    shared
}

/// The closest pairs so far. Among equals, the first that was offered stays.
struct BestPairs<'a> {
    footprints: &'a [Vec<u32>],
    top: usize,
    pairs: Vec<IndexPair>,
}

impl BestPairs<'_> {
    /// What a pair must share more than, to get in.
    fn floor(&self) -> usize {
        self.pairs.get(self.top - 1).map_or(0, |last| last.shared)
    }

    fn offer(&mut self, a: usize, b: usize) {
        let tenants = [a.min(b), a.max(b)];
        let shared = shared(&self.footprints[a], &self.footprints[b]);
        if shared > self.floor() && self.pairs.iter().all(|pair| pair.tenants != tenants) {
            let rank = self.pairs.partition_point(|pair| pair.shared >= shared);
            self.pairs.insert(rank, IndexPair { tenants, shared });
            self.pairs.truncate(self.top);
        }
    }
}

/// Sorting makes neighbours of equal footprints, and of similar ones, which raises the floor early.
fn offer_twins(best: &mut BestPairs<'_>) -> usize {
    let footprints = best.footprints;
    let mut order: Vec<_> = (0..footprints.len()).collect();
    order.sort_by_key(|&tenant| &footprints[tenant]);
    let groups = order.chunk_by(|&a, &b| footprints[a] == footprints[b]);
    let mut twins: Vec<_> = groups.filter(|group| group.len() > 1).collect();
    // Busier tenants have lower numbers.
    twins.sort_unstable();
    for neighbours in twins.iter().flat_map(|group| group.windows(2)).chain(order.windows(2)) {
        best.offer(neighbours[0], neighbours[1]);
    }
    twins.iter().map(|group| group.len()).sum()
}

/// Meets only pairs that share a worker, which suits pools where a worker has few tenants.
fn count_by_index(best: &mut BestPairs<'_>, workers: usize) {
    let footprints = best.footprints;
    let mut users = vec![Vec::new(); workers];
    // For each earlier tenant: the tenant that it was last counted against, and the count.
    let mut counts = vec![(0, 0); footprints.len()];
    for (tenant, footprint) in footprints.iter().enumerate() {
        for &worker in footprint {
            for &other in &users[worker as usize] {
                let (against, count) = counts[other];
                let count = if against == tenant { count + 1 } else { 1 };
                counts[other] = (tenant, count);
                if count > best.floor() {
                    best.offer(other, tenant);
                }
            }
            users[worker as usize].push(tenant);
        }
    }
}
