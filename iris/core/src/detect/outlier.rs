//! Finding workers that pass their probes and answer wrongly, as after losing their database.
//!
//! Errors alone prove nothing, since a tenant or a stranger can provoke them. A worker is failing
//! only if it fails most of its tenants, and other workers serve those same tenants well.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::attempt_log::{Attempt, AttemptLog, MEMORY, Progress};
use crate::{Event, Loss, Pool, Time, Worker};

/// How many of a worker's latest results count.
const RESULTS: usize = 48;
const MIN_TENANTS: usize = 3;
const MIN_FAILURES: usize = 6;

/// A tenant is served well elsewhere if this many of its results there are good for each that is not.
const GOOD_PER_BAD: usize = 9;

/// A failing worker gets one request after this long, and after twice as long each time that fails.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(8);

/// Good results in a row that bring it back.
const TO_RECOVER: usize = 3;

/// One worker's state.
#[derive(Debug, Default)]
pub(crate) struct Outlier {
    /// Results of attempts that began before this do not count.
    since: Time,
    trials: Option<Trials>,
}

#[derive(Debug)]
struct Trials {
    next: Time,
    pause: Duration,
    passed: usize,
    /// One has been let through, and its result is not in.
    is_running: bool,
}

/// One tenant's results at some workers.
#[derive(Clone, Copy, Default)]
struct Results {
    good: usize,
    bad: usize,
    first_bad: Option<Time>,
    last_good: Option<Time>,
}

impl Outlier {
    pub(crate) fn is_failing(&self) -> bool {
        self.trials.is_some()
    }

    /// Whether each attempt went well, newest first.
    fn results<'a>(
        &self,
        log: &'a AttemptLog,
        now: Time,
    ) -> impl Iterator<Item = (&'a Attempt, bool)> {
        let result = |attempt: &'a Attempt| match (attempt.progress, attempt.loss) {
            (Progress::Failed, _) | (_, Some(Loss::Closed | Loss::Reset)) => Some((attempt, false)),
            (Progress::Answered, _) => Some((attempt, true)),
            _ => None,
        };
        let since = self.since;
        let finished = log.finished_newest_first().take_while(move |a| now.since(a.end) < MEMORY);
        let streams =
            log.open_attempts().filter(move |a| a.is_stream && now.since(a.start) < MEMORY);
        streams.chain(finished).filter(move |a| a.start >= since).filter_map(result).take(RESULTS)
    }

    /// Lets the next request through when that is due. Returns whether the worker has recovered.
    fn run_trials(&mut self, worker: &Worker, log: &AttemptLog, now: Time) -> bool {
        let result = self.results(log, now).next().map(|(_, is_good)| is_good);
        let Some(trials) = &mut self.trials else { return false };
        if let Some(is_good) = result {
            self.since = now;
            trials.is_running = false;
            trials.passed = if is_good { trials.passed + 1 } else { 0 };
            trials.next = if is_good { now } else { now + trials.pause };
            if !is_good {
                trials.pause = (trials.pause * 2).min(MAX_PAUSE);
            }
        }

        if trials.passed == TO_RECOVER {
            self.trials = None;
            return true;
        }
        // A trial whose client left has no result.
        if now >= trials.next && (!trials.is_running || worker.requests() == 0) {
            trials.is_running = true;
            trials.next = now + trials.pause;
            worker.allow_one_request();
        }
        false
    }
}

impl Results {
    fn add(&mut self, attempt: &Attempt, is_good: bool) {
        if is_good {
            self.good += 1;
            self.last_good = self.last_good.max(Some(attempt.start));
        } else {
            self.bad += 1;
            self.first_bad =
                Some(self.first_bad.map_or(attempt.start, |bad| bad.min(attempt.start)));
        }
    }

    fn mostly_fail(&self) -> bool {
        self.bad > self.good
    }
}

pub(crate) fn review_outliers(pool: &Pool, now: Time, events: &mut Vec<Event>) {
    let mut candidates = BTreeMap::new();
    for number in pool.members() {
        let worker = &pool.workers()[number];
        let stats = &mut *worker.stats.lock();
        let log = &stats.attempt_log;
        if stats.outlier.run_trials(worker, log, now) {
            stats.returned = Some(now);
            worker.set_failing(false);
            events.push(Event::Recovered { worker: number });
        }

        let has_news = now.since(log.last_failure().max(log.last_loss())) < FIRST_PAUSE;
        if has_news && !stats.outlier.is_failing() && worker.in_service() {
            let mut tenants = BTreeMap::<u64, Results>::new();
            for (attempt, is_good) in stats.outlier.results(log, now) {
                tenants.entry(attempt.tenant.id).or_default().add(attempt, is_good);
            }
            candidates.extend(fails_most(&tenants).then_some((number, tenants)));
        }
    }
    if candidates.is_empty() {
        return;
    }

    let elsewhere = results_elsewhere(pool, now, |number| !candidates.contains_key(&number));
    for (number, tenants) in candidates {
        // When every worker begins to fail, the good results elsewhere are older than the bad ones here.
        let is_served_elsewhere = |(tenant, here): &(&u64, &Results)| {
            let there = elsewhere.get(tenant).copied().unwrap_or_default();
            here.mostly_fail()
                && there.good >= GOOD_PER_BAD * there.bad
                && there.last_good > here.first_bad
        };
        if tenants.iter().filter(is_served_elsewhere).count() >= MIN_TENANTS {
            let worker = &pool.workers()[number];
            let trials = Trials {
                next: now + FIRST_PAUSE,
                pause: FIRST_PAUSE,
                passed: 0,
                is_running: false,
            };
            worker.stats.lock().outlier = Outlier { since: now, trials: Some(trials) };
            worker.set_failing(true);
            events.push(Event::Failing { worker: number });
        }
    }
}

/// It counts tenants as well as requests, so that one tenant's flood of errors weighs little.
fn fails_most(tenants: &BTreeMap<u64, Results>) -> bool {
    let failed = tenants.values().filter(|results| results.mostly_fail());
    let failures: usize = failed.clone().map(|results| results.bad).sum();
    let count = failed.count();
    count >= MIN_TENANTS && 2 * count > tenants.len() && failures >= MIN_FAILURES
}

fn results_elsewhere(
    pool: &Pool,
    now: Time,
    counts: impl Fn(usize) -> bool,
) -> BTreeMap<u64, Results> {
    let mut tenants = BTreeMap::<u64, Results>::new();
    for number in pool.members().filter(|&number| counts(number)) {
        let stats = pool.workers()[number].stats.lock();
        if !stats.outlier.is_failing() {
            for (attempt, is_good) in stats.outlier.results(&stats.attempt_log, now) {
                tenants.entry(attempt.tenant.id).or_default().add(attempt, is_good);
            }
        }
    }
    tenants
}
