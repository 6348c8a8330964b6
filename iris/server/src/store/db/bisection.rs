//! The search for the change that crashes the router. It lasts across crashes, so the store keeps it.
//!
//! Changes are numbered in the order in which they were made, and a trial runs with those before some
//! position. Each trial thus has a state that the router was once in, or one close to it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A trial lasts this many times as long as the router has taken to crash.
const TRIAL_FACTOR: u32 = 4;
const MIN_TRIAL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bisection {
    /// The newest generation that it covers.
    pub generation: u64,
    count: u64,
    /// The changes before this position are on trial.
    applied: u64,
    /// The longest run of changes that has survived a trial, and the shortest that has not.
    passed: Option<u64>,
    failed: Option<u64>,
    /// They are left out of every trial.
    guilty: BTreeSet<u64>,
    /// They were found guilty once, and got a second trial.
    retried: BTreeSet<u64>,
    trial: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Trial,
    /// The change at this position is left out from now on. A trial of all others follows.
    Found(u64),
    /// The router has survived with all but the guilty changes.
    Done,
    /// It crashes without any of the changes, so they all stay.
    NoneGuilty,
}

impl Bisection {
    /// With all `count` changes on trial.
    pub fn new(generation: u64, count: u64) -> Self {
        Self {
            generation,
            count,
            applied: count,
            passed: None,
            failed: None,
            guilty: BTreeSet::new(),
            retried: BTreeSet::new(),
            trial: MIN_TRIAL,
        }
    }

    pub fn includes(&self, position: u64) -> bool {
        position < self.applied && !self.guilty.contains(&position)
    }

    /// The last trial takes a whole bake, since it must show up any that ended too soon.
    pub fn trial_time(&self, bake: Duration) -> Duration {
        if self.applied == self.count { bake } else { self.trial.min(bake) }
    }

    pub fn note_crash(&mut self, uptime: Duration) -> Step {
        self.trial = self.trial.max(uptime.saturating_mul(TRIAL_FACTOR));
        self.failed = Some(self.applied);
        self.advance()
    }

    pub fn note_survival(&mut self) -> Step {
        self.passed = Some(self.applied);
        self.advance()
    }

    /// Someone has replaced this change. If it was the guilty one, earlier crashes no longer count.
    pub fn note_replaced(&mut self, position: u64) {
        if self.passed.unwrap_or(0) <= position {
            self.failed.take_if(|failed| position < *failed);
        }
    }

    fn advance(&mut self) -> Step {
        match (self.passed, self.failed) {
            (_, Some(0)) => {
                self.guilty.clear();
                self.applied = self.count;
                Step::NoneGuilty
            }
            (Some(passed), _) if passed == self.count => Step::Done,
            (Some(passed), Some(failed)) if passed + 1 >= failed => self.mark_guilty(failed - 1),
            (passed, failed) => {
                self.applied =
                    failed.map_or(self.count, |failed| passed.unwrap_or(0).midpoint(failed));
                Step::Trial
            }
        }
    }

    /// The router has crashed without the changes that were found earlier, so a trial may have ended
    /// too soon and blamed them wrongly. Each gets one more.
    fn mark_guilty(&mut self, position: u64) -> Step {
        let to_retry: Vec<_> = self.guilty.difference(&self.retried).copied().collect();
        self.guilty.retain(|earlier| !to_retry.contains(earlier));
        self.retried.extend(to_retry);
        self.guilty.insert(position);

        self.applied = self.count;
        self.passed = None;
        self.failed = None;
        self.trial = self.trial.saturating_mul(2);
        Step::Found(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the changes that stay out, and the number of trials. The first crash comes at once.
    fn search(
        count: u64,
        uptime: Duration,
        crashes: impl Fn(&Bisection) -> bool,
    ) -> (Vec<u64>, u32) {
        let mut bisection = Bisection::new(1, count);
        let mut step = bisection.note_crash(Duration::ZERO);
        let mut trials = 0;
        while !matches!(step, Step::Done | Step::NoneGuilty) {
            trials += 1;
            assert!(trials < 1000, "it does not end");
            step = match crashes(&bisection) {
                true => bisection.note_crash(uptime),
                false => bisection.note_survival(),
            };
        }
        ((0..count).filter(|&position| !bisection.includes(position)).collect(), trials)
    }

    #[test]
    fn one_guilty_change_is_found_in_logarithmic_time() {
        for count in 1..70 {
            for guilty in 0..count {
                let (held, trials) = search(count, Duration::ZERO, |trial| trial.includes(guilty));
                assert_eq!(held, [guilty]);
                assert!(trials <= count.ilog2() + 3, "{trials} trials for {count}");
            }
        }
    }

    #[test]
    fn exactly_the_guilty_are_held_even_if_short_trials_miss_their_crashes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let count = rng.u64(1..200);
            let guilty = BTreeSet::from_iter((0..rng.u8(1..4)).map(|_| rng.u64(..count)));
            let needed = MIN_TRIAL * rng.u32(1..5);
            let (held, _) = search(count, needed, |trial| {
                let is_long_enough = trial.trial_time(Duration::from_secs(30)) >= needed;
                is_long_enough && guilty.iter().any(|&position| trial.includes(position))
            });
            assert_eq!(held, Vec::from_iter(guilty));
        }
    }

    #[test]
    fn crashes_that_no_change_causes_hold_nothing() {
        assert_eq!(search(100, Duration::ZERO, |_| true).0, [0; 0]);
    }

    #[test]
    fn once_the_guilty_change_is_replaced_no_other_takes_the_blame() {
        let mut bisection = Bisection::new(1, 8);
        bisection.note_crash(Duration::ZERO);
        bisection.note_replaced(6);
        assert_eq!(
            [bisection.note_survival(), bisection.note_survival()],
            [Step::Trial, Step::Done]
        );
        assert!((0..8).all(|position| bisection.includes(position)));
    }
}
