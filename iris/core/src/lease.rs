//! A request's hold on a worker, from the choice to the outcome.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::attempt_log::Attempt;
use crate::feedback::LatencyEstimator;
use crate::steering::{NoMember, Picker};
use crate::{
    Affinity, FailedAttempts, Health, Pool, PoolTenant, Refusal, Rng, Selection, TenantState, Time,
    Worker,
};

/// What a lease is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Takes one of the worker's slots.
    Request,
    /// A connection or an event stream. It counts as load, but takes no slot: it is mostly idle,
    /// and a few would starve all requests.
    Stream,
}

/// How far a failed attempt got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The worker refused the connection.
    Refused,
    /// For another reason, no byte of the request reached it.
    Unsent,
    /// The connection broke. The request is idempotent and wholly replayable.
    Replayable,
    /// The connection broke, and the request must not be sent again.
    Final,
}

/// Why a failed request gets no further attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GaveUp {
    NotReplayable,
    Quarantined,
    OutOfAttempts,
    OutOfBudget,
}

/// What stays the same across a request's attempts.
#[derive(Clone)]
pub(crate) struct RequestState {
    pub(crate) tenant: Arc<PoolTenant>,
    pub(crate) work: Work,
    pub(crate) tried: FailedAttempts,
    pub(crate) latency: LatencyEstimator,
}

impl RequestState {
    pub(crate) fn new(tenant: Arc<PoolTenant>, work: Work, latency: LatencyEstimator) -> Self {
        Self { tenant, work, tried: FailedAttempts::default(), latency }
    }
}

/// A hold on a worker. Dropping it frees the slot and blames nobody.
#[must_use]
pub struct Lease<'a> {
    pool: &'a Pool,
    held: Detached,
    is_released: bool,
}

/// A lease on its way to another task. Unless it is attached again, its slot is never freed.
#[must_use]
pub struct Detached {
    request: RequestState,
    /// In the tenant's footprint.
    position: usize,
    /// That of the member, kept here since the tenant's state is out of the cache when the answer comes.
    worker: usize,
    /// Its entry in the worker's attempt log.
    attempt: Option<usize>,
    /// When it was sent, if the wait for the answer says something about the worker.
    sent: Option<Time>,
    /// Another worker has taken over, so its latency says nothing about the tenant.
    is_abandoned: bool,
}

impl Pool {
    #[inline]
    pub fn attach(&self, held: Detached) -> Lease<'_> {
        Lease { pool: self, held, is_released: false }
    }

    /// Finds a worker for an admitted request, or queues it.
    #[inline(always)]
    pub(crate) fn dispatch(
        &self,
        request: RequestState,
        affinity: Affinity<'_>,
        now: Time,
        rng: &mut Rng,
    ) -> Selection<'_> {
        let picker = Picker::new(self, &request).with_affinity(affinity);
        let picked = if picker.must_queue() { Err(NoMember::Full) } else { picker.reserve(rng) };
        match picked {
            Ok(position) => Selection::To(self.lease(request, position)),
            Err(NoMember::Full) => self.enqueue(request, now),
            Err(NoMember::Dead) => Selection::Refuse(Refusal::NoLiveWorker),
        }
    }

    /// For a slot that has been taken.
    #[inline]
    pub(crate) fn lease(&self, request: RequestState, position: usize) -> Lease<'_> {
        let worker = request.tenant.members[position].worker();
        self.attach(Detached {
            request,
            position,
            worker,
            attempt: None,
            sent: None,
            is_abandoned: false,
        })
    }

    #[inline]
    pub(crate) fn take_slot(&self, request: &RequestState, position: usize) -> bool {
        let member = &request.tenant.members[position];
        let taken = self.workers()[member.worker()].reserve(request.work);
        if taken {
            member.held.fetch_add(u32::from(request.work == Work::Request), Relaxed);
            request.tenant.counters.in_flight.fetch_add(1, Relaxed);
        }
        taken
    }

    #[inline]
    fn free_slot(&self, request: &RequestState, position: usize) {
        let member = &request.tenant.members[position];
        let in_flight = request.tenant.counters.in_flight.fetch_sub(1, Relaxed);
        debug_assert!(in_flight > 0, "a lease was freed twice");

        self.workers()[member.worker()].release(request.work);
        if request.work == Work::Request {
            let held = member.held.fetch_sub(1, Relaxed);
            debug_assert!(held > 0, "a slot was freed that the tenant did not hold");
            self.serve_queue(member.worker());
        }
    }
}

impl<'a> Lease<'a> {
    /// The worker's number in its pool.
    #[inline]
    pub fn worker(&self) -> usize {
        self.held.worker
    }

    /// The request is leaving for the worker. It is `timed` if the worker then has all of it.
    /// Returns how long it may take before it is overdue, if that is known.
    pub fn sent(&mut self, now: Time, timed: bool) -> Option<Duration> {
        let worker_stats = &mut *self.pool_worker().stats.lock();
        let held = &mut self.held;
        let overdue_after =
            worker_stats.feedback.overdue_after(&held.request.latency).filter(|_| timed);
        let due = overdue_after.map(|overdue_after| {
            let usual = held.request.latency.usual().unwrap_or(overdue_after / 2);
            (now + usual, now + overdue_after)
        });

        if let Some(earlier) = held.attempt {
            worker_stats.attempt_log.cancel(earlier);
        }
        let attempt = Attempt {
            tenant: held.request.tenant.clone(),
            start: now,
            end: Time::NEVER,
            due,
            is_retry: held.request.tried.has_reached_a_worker(),
            broke: false,
        };
        held.attempt = Some(worker_stats.attempt_log.open(attempt));
        held.sent = timed.then_some(now);
        overdue_after
    }

    /// The worker has begun to answer. The answer is good if its status is below 500.
    pub fn answered(&mut self, now: Time, is_good: bool) {
        let worker = self.pool_worker();
        let held = &mut self.held;
        let latency = held.sent.take().map(|sent| now.since(sent));
        let worker_stats = &mut *worker.stats.lock();

        let was_overdue = latency > worker_stats.feedback.overdue_after(&held.request.latency);
        let troubled = was_overdue
            && (worker_stats.detector.was_stalled_lately(now) || worker_stats.feedback.is_slow());

        if let Some(attempt) = held.attempt {
            worker_stats.attempt_log.answer(attempt, now);
            worker_stats.detector.recover();
            if worker.is_stalled() {
                worker.stalled.store(false, Relaxed);
            }
        }
        if let Some(latency) = latency {
            worker_stats.feedback.learn(latency, &held.request.latency);
        }

        if !held.is_abandoned {
            let stats = &mut *held.request.tenant.stats.lock();
            stats.limiter.count_response(is_good);
            stats.demand.count_answer(is_good);
            latency.inspect(|&latency| stats.latency.learn(latency, troubled));
        }
    }

    /// The worker is done with it. The slot is still held until the lease is dropped.
    pub fn finished(&mut self, now: Time) {
        self.close_attempt(now, false);
    }

    /// The request became a long-lived stream: give back its slot.
    pub fn become_stream(&mut self) {
        let as_stream = RequestState { work: Work::Stream, ..self.held.request.clone() };
        if self.pool.take_slot(&as_stream, self.held.position) {
            self.pool.free_slot(
                &std::mem::replace(&mut self.held.request, as_stream),
                self.held.position,
            );
        }
    }

    /// Moves to another of the tenant's workers, in another layer if there is one.
    pub fn retry(
        mut self,
        failure: Failure,
        now: Time,
        rng: &mut Rng,
    ) -> Result<Selection<'a>, GaveUp> {
        match (failure, self.held.attempt) {
            (Failure::Refused | Failure::Unsent, Some(attempt)) => {
                self.held.attempt = None;
                self.pool_worker().stats.lock().attempt_log.cancel(attempt);
            }
            _ => self.close_attempt(now, true),
        }

        let pool = self.pool;
        let request = self.next_attempt(failure)?;
        drop(self);
        if failure == Failure::Replayable && !request.tenant.budget.spend() {
            return Err(GaveUp::OutOfBudget);
        }
        Ok(pool.dispatch(request, Affinity::NONE, now, rng))
    }

    /// For a replayable request that is overdue. If its worker is stalled, slow or down and a sound
    /// one has room, gives a lease there. Only the new attempt's answer is used, but this lease must be
    /// kept until its worker answers, since the request still occupies it.
    pub fn hedge(&mut self, rng: &mut Rng) -> Option<Self> {
        let worker = self.pool_worker();
        // A host that falls silent resets nothing, and one tenant's requests there are no stall.
        let is_lost = worker.is_stalled() || worker.health() == Health::Down;
        if !is_lost && !worker.stats.lock().feedback.is_slow() {
            return None;
        }

        let request = self.next_attempt(Failure::Replayable).ok()?;
        let position = Picker::new(self.pool, &request).reserve_better(rng)?;
        let lease = self.pool.lease(request, position);
        self.held.is_abandoned = lease.held.request.tenant.budget.spend();
        self.held.is_abandoned.then_some(lease)
    }

    pub fn detach(mut self) -> Detached {
        self.is_released = true;
        Detached { request: self.held.request.clone(), ..self.held }
    }

    fn next_attempt(&self, failure: Failure) -> Result<RequestState, GaveUp> {
        let mut request = self.held.request.clone();
        if failure == Failure::Final {
            Err(GaveUp::NotReplayable)
        } else if request.tenant.state() == TenantState::Quarantined {
            Err(GaveUp::Quarantined)
        } else if request.tried.push(
            self.held.position,
            failure == Failure::Refused,
            &self.pool.spec.retry,
        ) {
            Ok(request)
        } else {
            Err(GaveUp::OutOfAttempts)
        }
    }

    pub(crate) fn request(&self) -> &RequestState {
        &self.held.request
    }

    pub(crate) fn position(&self) -> usize {
        self.held.position
    }

    pub(crate) fn attempt(&self) -> Option<usize> {
        self.held.attempt
    }

    pub(crate) fn pool_worker(&self) -> &'a Worker {
        &self.pool.workers()[self.worker()]
    }

    fn close_attempt(&mut self, now: Time, broke: bool) {
        if let Some(attempt) = self.held.attempt.take() {
            self.pool_worker().stats.lock().attempt_log.close(attempt, now, broke);
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if !self.is_released {
            if self.held.attempt.is_some() {
                self.close_attempt(self.pool.clock.get(), false);
            }
            self.pool.free_slot(&self.held.request, self.held.position);
        }
    }
}
