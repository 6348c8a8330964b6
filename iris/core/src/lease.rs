//! A request's hold on a worker, from the choice to the outcome.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::feedback::Pace;
use crate::ledger::Visit;
use crate::steering::{Choice, NoPlace};
use crate::{
    Affinity, Attempts, Health, Pool, Refusal, Rng, Route, Standing, Tenant, Time, Worker,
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
pub(crate) struct Errand {
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) work: Work,
    pub(crate) tried: Attempts,
    pub(crate) pace: Pace,
}

impl Errand {
    pub(crate) fn new(tenant: Arc<Tenant>, work: Work, pace: Pace) -> Self {
        Self { tenant, work, tried: Attempts::default(), pace }
    }
}

/// A place on a worker. Dropping it frees the place and blames nobody.
#[must_use]
pub struct Lease<'a> {
    pool: &'a Pool,
    held: Detached,
    is_released: bool,
}

/// A lease on its way to another task. Unless it is attached again, its slot is never freed.
#[must_use]
pub struct Detached {
    errand: Errand,
    place: usize,
    /// That of the place, kept here since the tenant's state is out of the cache when the answer comes.
    worker: usize,
    /// Its entry in the worker's ledger.
    visit: Option<usize>,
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

    /// Finds a place for an admitted request, or a place in the queue.
    #[inline(always)]
    pub(crate) fn dispatch(
        &self,
        errand: Errand,
        affinity: Affinity<'_>,
        now: Time,
        rng: &mut Rng,
    ) -> Route<'_> {
        let choice = Choice::new(self, &errand).with_affinity(affinity);
        match if choice.must_queue() { Err(NoPlace::Full) } else { choice.reserve(rng) } {
            Ok(place) => Route::To(self.lease(errand, place)),
            Err(NoPlace::Full) => self.enqueue(errand, now),
            Err(NoPlace::Dead) => Route::Refuse(Refusal::NoLiveWorker),
        }
    }

    /// For a slot that has been taken.
    #[inline]
    pub(crate) fn lease(&self, errand: Errand, place: usize) -> Lease<'_> {
        let worker = errand.tenant.places[place].worker();
        self.attach(Detached {
            errand,
            place,
            worker,
            visit: None,
            sent: None,
            is_abandoned: false,
        })
    }

    #[inline]
    pub(crate) fn take_slot(&self, errand: &Errand, place: usize) -> bool {
        let place = &errand.tenant.places[place];
        let taken = self.workers()[place.worker()].reserve(errand.work);
        if taken {
            place.held.fetch_add(u32::from(errand.work == Work::Request), Relaxed);
            errand.tenant.lineage.in_flight.fetch_add(1, Relaxed);
        }
        taken
    }

    #[inline]
    fn free_slot(&self, errand: &Errand, place: usize) {
        let place = &errand.tenant.places[place];
        errand.tenant.lineage.in_flight.fetch_sub(1, Relaxed);
        self.workers()[place.worker()].release(errand.work);
        if errand.work == Work::Request {
            place.held.fetch_sub(1, Relaxed);
            self.serve_queue(place.worker());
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
        let (condition, held) = (&mut *self.state().condition.lock(), &mut self.held);
        let patience = condition.feedback.patience(&held.errand.pace).filter(|_| timed);
        let due = patience.map(|patience| {
            (now + held.errand.pace.usual().unwrap_or(patience / 2), now + patience)
        });
        if let Some(earlier) = held.visit {
            condition.ledger.cancel(earlier);
        }
        let visit = Visit {
            tenant: held.errand.tenant.clone(),
            start: now,
            end: Time::NEVER,
            due,
            is_retry: held.errand.tried.has_reached_a_worker(),
            broke: false,
        };
        (held.visit, held.sent) = (Some(condition.ledger.open(visit)), timed.then_some(now));
        patience
    }

    /// The worker has begun to answer. The answer is good if its status is below 500.
    pub fn answered(&mut self, now: Time, is_good: bool) {
        let (worker, held) = (self.state(), &mut self.held);
        let latency = held.sent.take().map(|sent| now.since(sent));
        let condition = &mut *worker.condition.lock();
        let was_overdue = latency > condition.feedback.patience(&held.errand.pace);
        let troubled = was_overdue
            && (condition.ledger.was_stalled_lately(now) || condition.feedback.is_slow());
        if let Some(visit) = held.visit {
            condition.ledger.answer(visit, now);
            if worker.is_stalled() {
                worker.stalled.store(false, Relaxed);
            }
        }
        if let Some(latency) = latency {
            condition.feedback.learn(latency, &held.errand.pace);
        }
        if !held.is_abandoned {
            let habits = &mut *held.errand.tenant.habits.lock();
            habits.gate.count_response(is_good);
            habits.demand.count_answer(is_good);
            latency.inspect(|&latency| habits.pace.learn(latency, troubled));
        }
    }

    /// The worker is done with it. The place is still held until the lease is dropped.
    pub fn finished(&mut self, now: Time) {
        self.close_visit(now, false);
    }

    /// The request became a long-lived stream: give back its slot.
    pub fn become_stream(&mut self) {
        let as_stream = Errand { work: Work::Stream, ..self.held.errand.clone() };
        if self.pool.take_slot(&as_stream, self.held.place) {
            self.pool
                .free_slot(&std::mem::replace(&mut self.held.errand, as_stream), self.held.place);
        }
    }

    /// Moves to another of the tenant's workers, in another layer if there is one.
    pub fn retry(
        mut self,
        failure: Failure,
        now: Time,
        rng: &mut Rng,
    ) -> Result<Route<'a>, GaveUp> {
        match (failure, self.held.visit) {
            (Failure::Refused | Failure::Unsent, Some(visit)) => {
                self.held.visit = None;
                self.state().condition.lock().ledger.cancel(visit);
            }
            _ => self.close_visit(now, true),
        }
        let (pool, errand) = (self.pool, self.next_errand(failure)?);
        drop(self);
        if failure == Failure::Replayable && !errand.tenant.budget.spend() {
            return Err(GaveUp::OutOfBudget);
        }
        Ok(pool.dispatch(errand, Affinity::NONE, now, rng))
    }

    /// For a replayable request that is overdue. If its worker is stalled, slow or down and a sound
    /// one has room, gives a lease there. This lease must then be kept until its worker answers.
    pub fn rescue(&mut self, rng: &mut Rng) -> Option<Self> {
        let worker = self.state();
        // A host that falls silent resets nothing, and one tenant's requests there are no stall.
        let is_lost = worker.is_stalled() || worker.health() == Health::Down;
        if !is_lost && !worker.condition.lock().feedback.is_slow() {
            return None;
        }
        let errand = self.next_errand(Failure::Replayable).ok()?;
        let place = Choice::new(self.pool, &errand).reserve_better(rng)?;
        let lease = self.pool.lease(errand, place);
        self.held.is_abandoned = lease.held.errand.tenant.budget.spend();
        self.held.is_abandoned.then_some(lease)
    }

    pub fn detach(mut self) -> Detached {
        self.is_released = true;
        Detached { errand: self.held.errand.clone(), ..self.held }
    }

    fn next_errand(&self, failure: Failure) -> Result<Errand, GaveUp> {
        let mut errand = self.held.errand.clone();
        if failure == Failure::Final {
            Err(GaveUp::NotReplayable)
        } else if errand.tenant.standing() == Standing::Quarantined {
            Err(GaveUp::Quarantined)
        } else if errand.tried.push(
            self.held.place,
            failure == Failure::Refused,
            &self.pool.spec.retry,
        ) {
            Ok(errand)
        } else {
            Err(GaveUp::OutOfAttempts)
        }
    }

    fn state(&self) -> &'a Worker {
        &self.pool.workers()[self.worker()]
    }

    fn close_visit(&mut self, now: Time, broke: bool) {
        if let Some(visit) = self.held.visit.take() {
            self.state().condition.lock().ledger.close(visit, now, broke);
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if !self.is_released {
            if self.held.visit.is_some() {
                self.close_visit(self.pool.clock.get(), false);
            }
            self.pool.free_slot(&self.held.errand, self.held.place);
        }
    }
}
