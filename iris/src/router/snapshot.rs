//! The topology in force and its workers' health. A lease keeps the snapshot that it began with.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use iris_core::{Health, HealthPolicy, Pool, PoolSpec, Time};
use parking_lot::Mutex;

use super::{Topology, Worker};

/// A worker that a lease found dead is tried again after this long, unless probes take over.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What your own health check found, for [`Router::report`](crate::Router::report).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Probe {
    /// Two in a row bring a worker back. Its share of traffic then rises over 10 s.
    Passed,
    /// A wrong answer, a reset, or no connection in time. Three in a row take a worker out.
    Failed,
    /// It was reached but did not answer in time. That counts as a failure only if the worker has no
    /// leases and has answered none since the last probe: no tenant may get a busy worker taken out.
    Unanswered,
    /// Nothing is there. The worker is out at once.
    Refused,
}

pub(super) struct TopologySnapshot {
    pub(super) pool: Pool,
    pub(super) shard_size: usize,
    /// By the core's numbers.
    members: Vec<Arc<WorkerHealth>>,
    numbers: HashMap<Worker, usize>,
    health: HealthPolicy,
}

struct WorkerHealth {
    worker: Worker,
    /// It has shown life since it was last presumed to be up, so a refusal means that it has died.
    is_proven: AtomicBool,
    /// When to try it again. Held while its health changes.
    retry_at: Mutex<Option<Time>>,
}

impl TopologySnapshot {
    /// It takes over the workers, queue and cases of `earlier`.
    pub(super) fn new(
        topology: &Topology,
        base: &PoolSpec,
        earlier: Option<&Self>,
        now: Time,
    ) -> Self {
        let seed = &topology.seed;
        let spec = topology.spec(base);
        let pool =
            earlier.map_or_else(|| Pool::new(seed, &spec), |old| old.pool.reconfigure(seed, &spec));
        let member = |(number, state): (usize, &Arc<iris_core::Worker>)| {
            let stays = |old: &&Self| {
                old.pool.workers().get(number).is_some_and(|before| Arc::ptr_eq(before, state))
            };
            earlier.filter(stays).map(|old| old.members[number].clone()).unwrap_or_else(|| {
                // The core sees a crash only in a worker that was up, and there may be no probes.
                pool.record_probe(number, iris_core::Probe::Passed, now);
                Arc::new(WorkerHealth {
                    worker: Worker::new(state.layer(), state.id()),
                    is_proven: false.into(),
                    retry_at: Mutex::default(),
                })
            })
        };

        let members: Vec<_> = pool.workers().iter().enumerate().map(member).collect();
        let numbers =
            pool.members().map(|number| (members[number].worker.clone(), number)).collect();
        Self { pool, shard_size: topology.shard_size, members, numbers, health: spec.health }
    }

    pub(super) fn worker(&self, number: usize) -> &Worker {
        &self.members[number].worker
    }

    pub(super) fn number(&self, worker: &Worker) -> Option<usize> {
        self.numbers.get(worker).copied()
    }

    pub(super) fn mark_alive(&self, number: usize) {
        let is_proven = &self.members[number].is_proven;
        // Reading first keeps the common case from writing.
        if !is_proven.load(Relaxed) {
            is_proven.store(true, Relaxed);
        }
    }

    /// For a lease that found its worker dead.
    pub(super) fn record_refusal(&self, number: usize, now: Time) {
        let retry_at = &mut *self.members[number].retry_at.lock();
        if self.pool.workers()[number].health() != Health::Down {
            self.take_out(number, now);
            *retry_at = Some(now + RETRY_AFTER);
        }
    }

    pub(super) fn record_probe(&self, number: usize, probe: Probe, now: Time) {
        let retry_at = &mut *self.members[number].retry_at.lock();
        *retry_at = None;
        let found = match probe {
            Probe::Refused => return self.take_out(number, now),
            Probe::Failed => iris_core::Probe::Failed,
            Probe::Unanswered => iris_core::Probe::Unanswered,
            Probe::Passed => {
                self.mark_alive(number);
                iris_core::Probe::Passed
            }
        };
        self.pool.record_probe(number, found, now);
    }

    pub(super) fn retry_dead_workers(&self, now: Time) {
        for (number, member) in self.members.iter().enumerate() {
            let retry_at = &mut *member.retry_at.lock();
            if retry_at.take_if(|until| *until <= now).is_some() {
                member.is_proven.store(false, Relaxed);
                self.repeat(number, iris_core::Probe::Passed, self.health.rise, now);
            }
        }
    }

    /// A worker that stays dead must not count as a new crash each time that it is tried.
    fn take_out(&self, number: usize, now: Time) {
        match self.members[number].is_proven.load(Relaxed) {
            true => self.repeat(number, iris_core::Probe::Refused, 1, now),
            false => self.repeat(number, iris_core::Probe::Failed, self.health.fall, now),
        }
    }

    fn repeat(&self, number: usize, probe: iris_core::Probe, times: u32, now: Time) {
        for _ in 0..times {
            self.pool.record_probe(number, probe, now);
        }
    }
}
