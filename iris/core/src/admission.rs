//! Whether a pool takes a request: the retry-storm throttle, quarantine, and fair shares.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::feedback::LatencyEstimator;
use crate::lease::RequestState;
use crate::pool_tenant::ShardMember;
use crate::{Affinity, Lease, Pool, PoolTenant, Rng, TenantState, Ticket, Time, Work, Worker};

/// A tenant gets a slot only while it holds fewer than this many for each that is free. Alone it can
/// use four fifths of a worker, and it backs off as others arrive.
const HELD_PER_FREE: u32 = 4;

/// The throttle always lets this share through, so that a recovery is noticed.
const MAX_THROTTLED: f32 = 0.9;

/// Below this count, which about 20 requests a second reach, a tenant sees its own errors.
const MIN_STORM: f32 = 30.0;
const STORM_HALF_LIFE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct AdmissionPolicy {
    /// No tenant gets more than half of any worker, however idle it is.
    pub strict: bool,
    /// How long a request may wait for a slot. By default it follows the tenant's latency.
    pub wait: Option<Duration>,
    pub throttle: bool,
}

impl Default for AdmissionPolicy {
    fn default() -> Self {
        Self { strict: false, wait: None, throttle: true }
    }
}

#[must_use]
pub enum Selection<'a> {
    To(Lease<'a>),
    Wait(Ticket<'a>),
    Refuse(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// None of the workers that it may use is in service.
    NoLiveWorker,
    /// Other tenants have filled its workers.
    NoRoom,
    /// It holds its share of its workers already.
    OverShare,
    RateLimit,
    InFlightLimit,
    Throttled,
    /// In quarantine, and refused for a time.
    Barred,
    /// In quarantine, and to be served by the quarantine pool.
    UseQuarantinePool,
}

/// The state of the retry-storm throttle, for one tenant in one pool.
#[derive(Clone, Debug, Default)]
pub(crate) struct Limiter {
    /// Responses and throttled requests, and the responses below 500.
    counted: f32,
    good: f32,
    halved_at: Time,
    /// The round in which [`ActiveUsers`](crate::tick::ActiveUsers) last counted the tenant.
    counted_in_round: u32,
}

impl Limiter {
    pub(crate) fn count_response(&mut self, is_good: bool) {
        self.counted += 1.0;
        self.good += f32::from(u8::from(is_good));
    }

    /// Lets through about twice what succeeds, so clients that retry errors add no load.
    fn throttled_share(&mut self, now: Time) -> f32 {
        let half_lives = now.since(self.halved_at).as_secs() / STORM_HALF_LIFE.as_secs();
        if half_lives > 0 {
            let left = 0.5f32.powi(half_lives.min(32) as i32);
            self.counted *= left;
            self.good *= left;
            self.halved_at = now;
        }

        let excess = self.counted - 2.0 * self.good - 2.0;
        if self.counted < MIN_STORM || excess <= 0.0 {
            return 0.0;
        }
        (excess / (self.counted + 1.0)).min(MAX_THROTTLED)
    }
}

impl Pool {
    /// Decides what becomes of a request or connection. `tenant` must come from this pool.
    /// The tenant's own limits are for `Tenant::admit` to check first.
    pub fn select(
        &self,
        tenant: &Arc<PoolTenant>,
        work: Work,
        now: Time,
        rng: &mut Rng,
    ) -> Selection<'_> {
        self.select_with(tenant, work, Affinity::NONE, now, rng)
    }

    /// Like [`Self::select`], for a caller that keeps connections to workers open.
    pub fn select_with(
        &self,
        tenant: &Arc<PoolTenant>,
        work: Work,
        affinity: Affinity<'_>,
        now: Time,
        rng: &mut Rng,
    ) -> Selection<'_> {
        match self.admit(tenant, now, rng) {
            Ok(latency) => {
                tenant.budget.earn(&self.spec.retry, tenant.in_flight());
                self.dispatch(RequestState::new(tenant.clone(), work, latency), affinity, now, rng)
            }
            Err(refusal) => Selection::Refuse(refusal),
        }
    }

    #[inline]
    fn admit(
        &self,
        tenant: &PoolTenant,
        now: Time,
        rng: &mut Rng,
    ) -> Result<LatencyEstimator, Refusal> {
        let policy = &tenant.policy;
        let stats = &mut *tenant.stats.lock();
        let limiter = &mut stats.limiter;
        self.active_users.count(&mut limiter.counted_in_round);

        if tenant.is_barred(now) {
            return Err(Refusal::Barred);
        }

        let share = limiter.throttled_share(now);
        let may_throttle =
            || policy.throttle && self.spec.admission.throttle && self.active_users.users() > 1;
        if share > 0.0 && may_throttle() && rng.f32() < share {
            limiter.count_response(false);
            return Err(Refusal::Throttled);
        }

        if self.spec.quarantine.has_pool && tenant.state() == TenantState::Quarantined {
            return Err(Refusal::UseQuarantinePool);
        }

        stats.demand.offered += 1;
        Ok(stats.latency)
    }

    /// Whether a tenant may take one more slot of a worker.
    #[inline]
    pub(crate) fn has_share(&self, member: &ShardMember, worker: &Worker) -> bool {
        let held = member.held.load(Relaxed);
        match (worker.free_slots(), worker.capacity()) {
            (0, _) => false,
            (_, Some(capacity)) if self.spec.admission.strict => held < capacity.div_ceil(2),
            // With nobody to keep room for, it may have it all.
            (free, _) => held < free.saturating_mul(HELD_PER_FREE) || self.active_users.users() < 2,
        }
    }

    /// Whose doing it is that a tenant found no slot.
    pub(crate) fn reason_for_no_slot(&self, tenant: &PoolTenant) -> Refusal {
        let live =
            tenant.footprint().map(|worker| &self.workers()[worker]).filter(|w| w.in_service());
        let (count, taken) =
            live.fold((0, 0), |(count, taken), w| (count + 1, taken + w.requests()));
        // Its streams are in flight too, but hold no slot.
        let held: u32 = tenant.members.iter().map(|member| member.held.load(Relaxed)).sum();
        match count {
            0 => Refusal::NoLiveWorker,
            _ if held * 3 >= taken || tenant.is_pinned.load(Relaxed) => Refusal::OverShare,
            _ => Refusal::NoRoom,
        }
    }
}
