//! How many requests a worker handles at once, and whether its streams count among them.

mod baseline;
mod estimator;
mod sample;
mod slots;
mod streams;

pub(crate) use estimator::CapacityEstimator;
pub(crate) use slots::{Slots, UNLIMITED};
pub(crate) use streams::StreamCost;

use crate::worker::WorkerStats;
use crate::{Pool, Time, Worker};

/// What the review of one worker needs to know of its pool.
#[derive(Clone, Copy, Default)]
pub(crate) struct Peers {
    /// The most that any worker has been seen to handle.
    pub(crate) best: u32,
    /// Some worker has shown a limit.
    pub(crate) has_limit: bool,
    pub(crate) has_one_user: bool,
}

impl Pool {
    /// `None` if the pool learns nothing of its workers.
    pub(crate) fn peers(&self) -> Option<Peers> {
        let mut peers =
            Peers { has_one_user: self.active_users.has_one_user(), ..Peers::default() };
        for worker in self.workers().iter().filter(|worker| worker.slots.learned().is_some()) {
            let capacity = &worker.stats.lock().capacity;
            peers.best = peers.best.max(capacity.proven());
            peers.has_limit |= capacity.has_limit();
        }
        self.spec.learns_capacity.then_some(peers)
    }
}

impl Worker {
    /// Returns whether a probe that asks for an answer would settle a question.
    pub(crate) fn review_capacity(&self, stats: &mut WorkerStats, peers: Peers, now: Time) -> bool {
        let WorkerStats { attempt_log, capacity, stream_cost, resumed, .. } = stats;
        if self.slots.learned().is_some() {
            // Its answers would show only the slots that the streams have left.
            let since = if self.slots.streams_count() { now } else { *resumed };
            capacity.review(attempt_log, since, peers.has_one_user, now);
            capacity.review_trial(attempt_log, &self.slots, now);
            capacity.publish(&self.slots, peers, now);
        }
        stream_cost.review(attempt_log, &self.slots, now);
        capacity.wants_probe(now) || stream_cost.wants_probe(&self.slots)
    }
}
