//! Choosing among a tenant's workers. Every candidate comes from its footprint: there is no panic mode.

use crate::{Attempts, Pool, Rng, Tenant, Time, Work};

/// A quiet tenant keeps to this many workers, so a request that kills slowly reaches few.
const MIN_WINDOW: usize = 2;

/// A worker with this many fewer in flight wins over the drawn one. That holds off a hog even
/// when capacity is unknown.
const SPILL_GAP: u32 = 8;

/// Why no worker was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// None of the tenant's untried workers is in service.
    NoLiveWorker,
    /// Those in service have no free slot.
    NoRoom,
}

/// One choice of a worker.
pub(crate) struct Choice<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) tenant: &'a Tenant,
    pub(crate) work: Work,
    pub(crate) tried: &'a Attempts,
    pub(crate) now: Time,
}

impl Choice<'_> {
    /// Chooses a worker and takes a slot on it.
    pub(crate) fn reserve(&self, rng: &mut Rng) -> Result<usize, Refusal> {
        let workers = self.pool.workers();
        let live = (self.tenant.footprint())
            .filter(|&w| workers[w].in_service() && self.tried.workers().all(|tried| tried != w));
        let open = live.clone().filter(|&w| workers[w].has_room(self.work));

        let new_layer =
            |&w: &usize| self.tried.workers().all(|t| workers[t].layer() != workers[w].layer());
        // One draw for all ramping workers: each is a candidate for its share of the choices.
        let draw = rng.f32();
        let warm = |&w: &usize| draw < workers[w].share(self.now, &self.pool.health);

        loop {
            let chosen = (self.pick(open.clone().filter(new_layer).filter(warm), rng))
                .or_else(|| self.pick(open.clone().filter(new_layer), rng))
                .or_else(|| self.pick(open.clone(), rng));
            match chosen {
                Some(worker) if workers[worker].reserve(self.work) => return Ok(worker),
                // Another thread took its last slot.
                Some(_) => {}
                None if live.clone().next().is_some() => return Err(Refusal::NoRoom),
                None => return Err(Refusal::NoLiveWorker),
            }
        }
    }

    /// The less loaded of two from the front of `eligible`. The front widens with the tenant's load.
    fn pick(&self, eligible: impl Iterator<Item = usize> + Clone, rng: &mut Rng) -> Option<usize> {
        let load = |worker: &usize| self.pool.workers()[*worker].load();
        let window = eligible.clone().take(MIN_WINDOW + self.tenant.in_flight() as usize / 2);
        let size = window.clone().count();
        if size < 2 {
            return window.min_by_key(load);
        }
        let first = rng.usize(..size);
        let second = (first + rng.usize(1..size)) % size;
        let drawn = [first, second].into_iter().filter_map(|n| window.clone().nth(n));
        let drawn = drawn.min_by_key(load)?;

        let Some(worth_a_move) = load(&drawn).checked_sub(SPILL_GAP) else { return Some(drawn) };
        eligible.min_by_key(load).filter(|least| load(least) <= worth_a_move).or(Some(drawn))
    }
}
