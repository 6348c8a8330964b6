//! Learning a worker's capacity from its answers.
//!
//! The estimate is the most that [the answers prove](super::sample). It becomes a limit once further
//! requests keep failing to raise it. Now and then a trial lets more in, to see whether that has changed.

use std::time::Duration;

use super::baseline::Baselines;
use super::{Peers, Slots, UNLIMITED, sample};
use crate::Time;
use crate::attempt_log::{Attempt, AttemptLog, Progress};

/// Of the answers since the last tick, this many are looked at closely.
const SAMPLES_PER_REVIEW: usize = 32;

/// A wait inside the worker that is shorter than this is no reason to limit it.
const NEGLIGIBLE_WAIT: Duration = Duration::from_millis(3);

/// The log-likelihood that it takes to set a limit, and to end a trial beyond one.
const TO_LIMIT: f32 = 5.0;
const TO_END_TRIAL: f32 = 3.0;

/// A new limit is tried at once. The pause before further trials doubles with each that fails. One
/// tenant's word counts for less.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(32);
const MAX_PAUSE_ON_ONE_TENANT: Duration = Duration::from_secs(8);

/// The estimate is lowered if, over this time and this many answers, the worker held this many times
/// the requests that it was seen to work on.
const WINDOW: Duration = Duration::from_secs(3);
const WINDOW_SAMPLES: u32 = 16;
const CROWDED: f32 = 1.5;

/// A trial whose requests stay unanswered for this long may consist of long polls, and is widened.
const SILENT_TRIAL: Duration = Duration::from_secs(5);
const PROBE_LEAD: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct CapacityEstimator {
    baselines: Baselines,
    /// How many of the log's attempts have been looked at.
    reviewed: u64,
    /// Zero before the first answer.
    proven: u32,
    limit: Option<Limit>,
    /// The evidence that requests beyond `proven` only wait.
    doubt: f32,
    doubters: Witnesses,
    window: Window,
    /// Since when a trial has been full, without an answer that it asked for.
    silent_since: Option<Time>,
    /// When the newest probe that got an answer was sent.
    answered_probe: Time,
    /// The size of a trial that was widened.
    widened: u32,
}

#[derive(Clone, Copy, Debug)]
struct Limit {
    /// The estimate when it was set.
    found_at: u32,
    next_trial: Time,
    pause: Duration,
}

/// The answers to requests that had others ahead of them.
#[derive(Debug, Default)]
struct Window {
    began: Option<Time>,
    samples: u32,
    held: u64,
    best: u32,
    /// The tenants whose requests found it crowded.
    witnesses: Witnesses,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Witnesses {
    #[default]
    None,
    One(u64),
    Several,
}

impl Witnesses {
    fn add(&mut self, tenant: u64) {
        *self = match *self {
            Self::None => Self::One(tenant),
            Self::One(first) if first == tenant => *self,
            _ => Self::Several,
        };
    }
}

impl CapacityEstimator {
    pub(super) fn has_limit(&self) -> bool {
        self.limit.is_some()
    }

    pub(super) fn proven(&self) -> u32 {
        self.proven.max(1)
    }

    /// Takes in the attempts that have ended since the last call, unless they began before `since`.
    pub(super) fn review(&mut self, log: &AttemptLog, since: Time, has_one_user: bool, now: Time) {
        let new = log.closed() - std::mem::replace(&mut self.reviewed, log.closed());
        let new = log.finished_newest_first().take(usize::try_from(new).unwrap_or(usize::MAX));
        // A quick error may come from in front of the worker's queue.
        let is_sample = |attempt: &&Attempt| {
            attempt.progress == Progress::Answered && attempt.is_timed && attempt.start >= since
        };
        let stride = new.len().div_ceil(SAMPLES_PER_REVIEW).max(1);
        for (age, attempt) in new.enumerate().rev().filter(|(_, attempt)| is_sample(attempt)) {
            let is_on_time = self.learn_baseline(attempt);
            if age % stride == 0 {
                self.weigh(log, attempt, is_on_time, has_one_user, now);
            }
        }
        self.review_window(has_one_user, now);
    }

    /// Returns whether it went beyond the estimate, and did not wait.
    fn learn_baseline(&mut self, attempt: &Attempt) -> bool {
        let pattern = attempt.label.pattern.hash();
        let held = attempt.ahead + 1;
        if held > self.proven() {
            self.silent_since = None;
            return self.baselines.confirm(pattern, attempt.latency());
        }
        self.baselines.learn(pattern, attempt.latency(), held <= self.proven().div_ceil(2));
        false
    }

    fn weigh(
        &mut self,
        log: &AttemptLog,
        attempt: &Attempt,
        is_on_time: bool,
        has_one_user: bool,
        now: Time,
    ) {
        let least = self.baselines.least(attempt.label.pattern.hash());
        // A log that has lost the older attempts would make the worker look small.
        if attempt.ahead == 0 || log.complete_since() > attempt.answered - least {
            return;
        }
        let shown = sample::concurrency(log, attempt, least);
        let may_have_waited = !is_on_time && attempt.latency() >= least + NEGLIGIBLE_WAIT;
        let held = if may_have_waited { attempt.ahead + 1 } else { shown };
        self.window.add(held, shown, attempt.tenant.id, now);
        if shown > self.proven() {
            self.raise(shown, now);
        } else if held > self.proven() && self.is_on_trial(attempt.start) {
            // With room for all, an answer would show no more than this with a chance of `proven / held`.
            self.doubt += (held as f32 / self.proven() as f32).ln();
            self.doubters.add(attempt.tenant.id);
            if self.doubt >= if self.limit.is_some() { TO_END_TRIAL } else { TO_LIMIT } {
                self.end_trial(has_one_user || self.doubters == Witnesses::Several, now);
            }
        }
    }

    fn raise(&mut self, shown: u32, now: Time) {
        self.proven = shown;
        self.forget_doubt();
        let still_holds = |limit: &Limit| (shown as f32) < CROWDED * limit.found_at as f32;
        self.limit = self.limit.filter(still_holds);
        self.try_again(now);
    }

    fn end_trial(&mut self, is_corroborated: bool, now: Time) {
        let longest = if is_corroborated { MAX_PAUSE } else { MAX_PAUSE_ON_ONE_TENANT };
        let pause = self
            .limit
            .map_or(Duration::ZERO, |limit| (limit.pause * 2).clamp(FIRST_PAUSE, longest));
        self.set_limit(pause, now);
    }

    fn set_limit(&mut self, pause: Duration, now: Time) {
        self.limit = Some(Limit { found_at: self.proven(), next_trial: now + pause, pause });
        self.widened = 0;
        self.forget_doubt();
    }

    /// A worker that has become slower looks like one that has become smaller. The trial that follows,
    /// against new baselines, tells which it is.
    fn review_window(&mut self, has_one_user: bool, now: Time) {
        let is_due = self.window.began.is_some_and(|began| now.since(began) >= WINDOW);
        if !is_due || self.window.samples < WINDOW_SAMPLES {
            return;
        }

        let Window { samples, held, best, witnesses, .. } = std::mem::take(&mut self.window);
        let held = (held as f32 / samples as f32).min(self.proven() as f32);
        if held < CROWDED * best as f32 {
            return;
        }
        self.baselines = Baselines::default();
        if has_one_user || witnesses == Witnesses::Several {
            self.proven = best;
            self.set_limit(Duration::ZERO, now);
        }
    }

    /// Widens a trial that gets no answers, if a probe has shown a free thread behind it.
    pub(super) fn review_trial(&mut self, log: &AttemptLog, slots: &Slots, now: Time) {
        if !slots.is_trial_full() {
            self.silent_since = None;
            return;
        }
        let since = *self.silent_since.get_or_insert(now);
        if now.since(since) >= SILENT_TRIAL && self.answered_probe > since && self.doubt == 0.0 {
            self.silent_since = None;
            self.widened = match self.limit {
                Some(_) => 2 * log.open_count() as u32,
                None => UNLIMITED,
            };
        }
    }

    pub(crate) fn wants_probe(&self, now: Time) -> bool {
        let is_due =
            |since| now.since(since) >= SILENT_TRIAL - PROBE_LEAD && self.answered_probe <= since;
        self.silent_since.is_some_and(is_due) && self.doubt == 0.0
    }

    pub(crate) fn note_probe(&mut self, sent: Time, is_answered: bool) {
        if is_answered {
            self.answered_probe = sent;
        } else {
            self.silent_since = None;
        }
    }

    /// Opens a trial at once, as for a process that may be of another version.
    pub(crate) fn try_again(&mut self, now: Time) {
        if let Some(limit) = &mut self.limit {
            limit.next_trial = limit.next_trial.min(now);
            limit.pause = Duration::ZERO;
        }
    }

    /// Until it shows a limit of its own, a worker is taken to be like the best of its pool.
    pub(crate) fn publish(&self, slots: &Slots, peers: Peers, now: Time) {
        let proven = self.proven();
        let assumed = if self.limit.is_some() { proven } else { proven.max(peers.best) };
        let trial = assumed.saturating_mul(2).max(self.widened);
        slots.set_learned(
            proven,
            assumed,
            self.has_limit() || peers.has_limit,
            self.is_on_trial(now).then_some(trial),
        );
    }

    fn is_on_trial(&self, at: Time) -> bool {
        self.limit.is_none_or(|limit| at >= limit.next_trial)
    }

    fn forget_doubt(&mut self) {
        self.doubt = 0.0;
        self.doubters = Witnesses::None;
    }
}

impl Window {
    fn add(&mut self, held: u32, shown: u32, tenant: u64, now: Time) {
        self.began.get_or_insert(now);
        self.samples += 1;
        self.held += u64::from(held);
        self.best = self.best.max(shown);
        if held as f32 >= CROWDED * self.best as f32 {
            self.witnesses.add(tenant);
        }
    }
}
