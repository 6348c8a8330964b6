//! Which slots a request may take, so that no tenant or pattern shuts out the others.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::capacity::Slots;
use crate::lease::RequestState;
use crate::pool_tenant::ShardMember;
use crate::{Pool, PoolTenant, Worker};

/// A tenant gets a slot only while it holds fewer than this many for each that is free. Alone it can
/// use four fifths of a worker, and it backs off as others arrive.
const HELD_PER_FREE: u32 = 4;

/// The same for a costly request, over the whole footprint and without its last free slot.
const COSTLY_HELD_PER_FREE: u64 = 3;

/// A tenant may always hold this many at a worker that has shown no limit.
const MIN_HELD_ON_A_GUESS: u32 = 16;

/// A cheap request that has waited this long may be sent on trial even behind costly ones.
const WAIT_BEFORE_RISK: Duration = Duration::from_millis(250);

/// What one request may take in its tenant's footprint at this moment.
#[derive(Clone, Copy)]
pub(crate) struct Allowance<'a> {
    pool: &'a Pool,
    request: &'a RequestState,
    /// `None` if it is not costly.
    costly: Option<CostlyAllowance>,
}

#[derive(Clone, Copy)]
struct CostlyAllowance {
    leaves_reserve: bool,
    /// Its tenant has no other, and so must not be kept from having one.
    is_first: bool,
    /// It would leave a slot that is free, or soon will be.
    leaves_cheap_slot: bool,
    /// The one position in the footprint where it may go beyond what the worker has proven.
    trial_at: Option<usize>,
}

impl<'a> Allowance<'a> {
    #[inline]
    pub(crate) fn new(pool: &'a Pool, request: &'a RequestState) -> Self {
        let costly = request.cost.is_costly.then(|| CostlyAllowance::new(pool, &request.tenant));
        Self { pool, request, costly }
    }

    #[inline]
    pub(crate) fn has_slot(&self, member: &ShardMember, worker: &Worker) -> bool {
        self.has_share(member, worker) && self.spares_reserve(member, worker)
    }

    /// Whether the tenant may hold one more slot of this worker.
    #[inline]
    pub(crate) fn has_share(&self, member: &ShardMember, worker: &Worker) -> bool {
        let held = member.held.load(Relaxed);
        let slots = &worker.slots;
        match (slots.free(), slots.limit()) {
            (0, _) => false,
            (_, Some(limit)) if self.pool.spec.admission.strict => held < limit.div_ceil(2),
            (_, None) if held >= MIN_HELD_ON_A_GUESS && slots.is_guess() => {
                held / 2 < slots.trial() || self.is_alone()
            }
            (free, _) => held < free.saturating_mul(HELD_PER_FREE) || self.is_alone(),
        }
    }

    /// Whether cheap requests would still find a slot that is not held for long.
    #[inline]
    pub(crate) fn spares_reserve(&self, member: &ShardMember, worker: &Worker) -> bool {
        let Some(costly) = self.costly else { return true };
        let slots = &worker.slots;
        if !slots.is_guess() {
            return costly.is_first || costly.leaves_reserve;
        }
        let has_share =
            member.held.load(Relaxed) < slots.surely_free().saturating_mul(HELD_PER_FREE);
        costly.is_first || self.is_alone() || (costly.leaves_reserve && has_share)
    }

    /// Whether it may compete for a slot that others wait for, and that would thus not stay free anyway.
    pub(crate) fn may_compete(&self, worker: &Worker) -> bool {
        self.costly.is_some_and(|costly| costly.leaves_cheap_slot) && !worker.slots.is_guess()
    }

    /// Whether it may go beyond what the worker is known to handle, to find out if that is more.
    pub(crate) fn has_trial(&self, position: usize, member: &ShardMember, worker: &Worker) -> bool {
        let slots = &worker.slots;
        let held = member.held.load(Relaxed);
        let free = slots.trial().saturating_sub(slots.requests());
        let has_share = match self.pool.spec.admission.strict {
            true => free > 0 && held < slots.trial().div_ceil(2),
            false => free > 0 && (held < free.saturating_mul(HELD_PER_FREE) || self.is_alone()),
        };
        let waited = || self.pool.clock.get().since(self.request.admitted);
        match self.costly {
            Some(costly) => free > 0 && costly.trial_at == Some(position),
            None => has_share && (slots.costly() == 0 || waited() >= WAIT_BEFORE_RISK),
        }
    }

    /// With no other tenant to keep room for, it may have it all.
    #[inline]
    fn is_alone(&self) -> bool {
        self.pool.active_users.has_one_user()
    }
}

impl CostlyAllowance {
    #[cold]
    fn new(pool: &Pool, tenant: &PoolTenant) -> Self {
        let workers = tenant.footprint().map(|worker| &*pool.workers()[worker]).enumerate();
        let live = workers.filter(|(_, worker)| worker.is_responsive());
        let live = live.map(|(position, worker)| (position, &worker.slots));

        let free: u64 = live.clone().map(|(_, slots)| u64::from(slots.surely_free())).sum();
        let streams = match live.clone().any(|(_, slots)| slots.streams_count()) {
            true => tenant.in_flight().saturating_sub(tenant.held()),
            false => 0,
        };
        let held = tenant.held() + streams;
        let per_free = COSTLY_HELD_PER_FREE * u64::from(tenant.policy.weight);

        // A trial may block its worker, so another must have a slot that no costly request holds.
        let is_safe = |&(position, slots): &(usize, &Slots)| {
            let mut others = live.clone().filter(|&(other, _)| other != position).peekable();
            match others.peek() {
                Some(_) => others.any(|(_, other)| other.not_held_long() > 0),
                None => slots.is_guess(),
            }
        };
        let on_trial = live.clone().find(|(_, slots)| slots.trial() > 0);
        Self {
            leaves_reserve: u64::from(held) < per_free.saturating_mul(free.saturating_sub(1)),
            is_first: tenant.counters.costly.load(Relaxed) == 0 && streams == 0,
            leaves_cheap_slot: live
                .clone()
                .map(|(_, slots)| u64::from(slots.not_held_long()))
                .sum::<u64>()
                >= 2,
            trial_at: on_trial.filter(is_safe).map(|(position, _)| position),
        }
    }
}
