//! A request's hold on a worker, from the choice to the outcome.

use std::sync::atomic::Ordering::Relaxed;

use crate::steering::Choice;
use crate::{Attempts, Pool, Refusal, Rng, Tenant, Time};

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
    /// No byte of the request left the router.
    Unsent,
    /// It may have reached the worker, and is idempotent and wholly replayable.
    Replayable,
    /// It may have reached the worker, and must not be sent again.
    Final,
}

/// Why a failed request gets no further attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GaveUp {
    NotReplayable,
    OutOfAttempts,
    OutOfBudget,
    Refused(Refusal),
}

/// A place on a worker. Dropping it frees the place and blames nobody.
#[must_use]
pub struct Lease<'a> {
    pool: &'a Pool,
    tenant: &'a Tenant,
    worker: usize,
    work: Work,
    tried: Attempts,
}

impl Pool {
    /// Chooses one of the tenant's workers. `tenant` must come from this pool.
    pub fn route<'a>(
        &'a self,
        tenant: &'a Tenant,
        work: Work,
        now: Time,
        rng: &mut Rng,
    ) -> Result<Lease<'a>, Refusal> {
        let lease = Lease::new(self, tenant, work, Attempts::default(), now, rng)?;
        tenant.budget.earn(&self.retry, tenant.in_flight() - 1);
        Ok(lease)
    }
}

impl<'a> Lease<'a> {
    /// The worker's number in its pool.
    pub fn worker(&self) -> usize {
        self.worker
    }

    /// 1 for the first attempt.
    pub fn attempt(&self) -> usize {
        self.tried.workers().len() + 1
    }

    /// The worker has begun to answer, which shows that it is alive.
    pub fn answered(&self) {
        self.pool.workers()[self.worker].note_answer();
    }

    /// The request became a long-lived stream: give back its slot.
    pub fn become_stream(&mut self) {
        let worker = &self.pool.workers()[self.worker];
        if worker.reserve(Work::Stream) {
            worker.release(self.work);
            self.work = Work::Stream;
        }
    }

    /// Moves to another of the tenant's workers, in another layer if there is one.
    pub fn retry(self, failure: Failure, now: Time, rng: &mut Rng) -> Result<Self, GaveUp> {
        let Self { pool, tenant, worker, work, mut tried } = self;
        if failure == Failure::Final {
            return Err(GaveUp::NotReplayable);
        }
        if self.attempt() >= pool.retry.attempts.min(Attempts::MAX) {
            return Err(GaveUp::OutOfAttempts);
        }
        drop(self);
        tried.push(worker);
        let next = Self::new(pool, tenant, work, tried, now, rng).map_err(GaveUp::Refused)?;
        if failure == Failure::Replayable && !tenant.budget.spend() {
            return Err(GaveUp::OutOfBudget);
        }
        Ok(next)
    }

    fn new(
        pool: &'a Pool,
        tenant: &'a Tenant,
        work: Work,
        tried: Attempts,
        now: Time,
        rng: &mut Rng,
    ) -> Result<Self, Refusal> {
        let worker = Choice { pool, tenant, work, tried: &tried, now }.reserve(rng)?;
        tenant.in_flight.fetch_add(1, Relaxed);
        Ok(Self { pool, tenant, worker, work, tried })
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.pool.workers()[self.worker].release(self.work);
        self.tenant.in_flight.fetch_sub(1, Relaxed);
    }
}
