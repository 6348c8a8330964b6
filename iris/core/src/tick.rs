//! All that is decided away from the path of a request.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::worker::WorkerStats;
use crate::{Event, Pool, Rng, Time};

/// How often [`Pool::tick`] should run.
pub const TICK: Duration = Duration::from_millis(50);

/// A tenant counts as a user of the pool for one to two of these after a request.
const ROUND: Duration = Duration::from_secs(60);

/// How many tenants use the pool. Each writes here once per round, not per request.
#[derive(Default)]
pub(crate) struct ActiveUsers {
    round: AtomicU32,
    this_round: AtomicU32,
    last_round: AtomicU32,
}

impl ActiveUsers {
    /// `mark` is the tenant's own note of when it was counted.
    pub(crate) fn count(&self, mark: &mut u32) {
        let round = self.round.load(Relaxed) + 1;
        if std::mem::replace(mark, round) != round {
            self.this_round.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn users(&self) -> u32 {
        self.this_round.load(Relaxed).max(self.last_round.load(Relaxed))
    }

    fn advance(&self, now: Time) {
        let round = (now.since(Time::ZERO).as_secs() / ROUND.as_secs()) as u32;
        if self.round.load(Relaxed) != round {
            self.last_round.store(self.this_round.swap(0, Relaxed), Relaxed);
            self.round.store(round, Relaxed);
        }
    }
}

impl Pool {
    /// Finds crashes and hangs, judges tenants, and resizes footprints. Call it every [`TICK`], and
    /// at once after a failure or a change of health. It visits every worker.
    pub fn tick(&self, now: Time, rng: &mut Rng) -> Vec<Event> {
        let blame = &mut *self.blame.lock();
        if blame.version != self.version {
            return Vec::new();
        }

        let elapsed = now.since(self.clock.get());
        self.clock.set(now);
        self.active_users.advance(now);

        let mut harms = Vec::new();
        for (number, worker) in self.workers().iter().enumerate() {
            let stats = &mut *worker.stats.lock();
            stats.feedback.fade(elapsed);
            worker.update_share(stats, now, self.spec.health.ramp);

            let WorkerStats { attempt_log, detector, .. } = stats;
            attempt_log.forget_old(now);
            let stalled =
                worker.in_service() && detector.review(attempt_log, now, worker.is_serial());
            if stalled != worker.is_stalled() {
                worker.stalled.store(stalled, Relaxed);
            }

            // A worker that is drained or terminating is about to be stopped.
            let is_leaving = worker.is_drained() || worker.is_terminating();
            let harm = detector.take_harm(now).filter(|_| !is_leaving);
            harms.extend(harm.map(|(harm, at)| (at, number, harm)));
        }
        harms.sort_by_key(|&(at, ..)| at);

        let mut events = blame.tick(self, &harms, now, rng);
        self.review_growth(now, blame.last_harm, &mut events);
        (0..self.workers().len()).for_each(|worker| self.serve_queue(worker));
        events
    }
}
