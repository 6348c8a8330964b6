//! The attempts that are at a worker, and those that just were.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use crate::{PoolTenant, Time};

/// Finished attempts are kept for this long: a harm is judged up to two seconds after it began, and
/// blame looks one second further back.
const MEMORY: Duration = Duration::from_secs(3);
const MAX_FINISHED: usize = 1024;
const EVICTED_AT_ONCE: usize = 16;

/// One request or connection that reached the worker.
#[derive(Debug)]
pub(crate) struct Attempt {
    pub(crate) tenant: Arc<PoolTenant>,
    pub(crate) start: Time,
    pub(crate) end: Time,
    /// Until it is answered: when the answer would usually come, and when it is overdue.
    pub(crate) due: Option<(Time, Time)>,
    pub(crate) is_retry: bool,
    pub(crate) broke: bool,
}

/// Only records. The [`FailureDetector`](crate::failure_detector::FailureDetector) and blame draw
/// the conclusions, away from the path of a request.
#[derive(Debug, Default)]
pub(crate) struct AttemptLog {
    open: Slab<Attempt>,
    /// Oldest first.
    finished: VecDeque<Attempt>,
    last_answer: Time,
    /// Spares each tick a look through all the attempts.
    last_break: Time,
}

impl AttemptLog {
    pub(crate) fn open(&mut self, attempt: Attempt) -> usize {
        self.open.insert(attempt)
    }

    pub(crate) fn answer(&mut self, key: usize, now: Time) {
        debug_assert!(self.open.contains(key), "only an open attempt can be answered");
        if let Some(attempt) = self.open.get_mut(key) {
            attempt.due = None;
        }
        self.last_answer = now;
    }

    pub(crate) fn close(&mut self, key: usize, now: Time, broke: bool) {
        debug_assert!(self.open.contains(key), "an attempt ends only once");
        let Some(attempt) = self.open.try_remove(key) else { return };

        let end = now.max(attempt.start);
        if broke {
            self.last_break = self.last_break.max(end);
        }

        if self.finished.len() == MAX_FINISHED {
            self.finished.drain(..EVICTED_AT_ONCE);
        }
        self.finished.push_back(Attempt { end, broke, ..attempt });
    }

    /// For a request that turns out never to have reached the worker.
    pub(crate) fn cancel(&mut self, key: usize) {
        debug_assert!(self.open.contains(key), "an attempt ends only once");
        self.open.try_remove(key);
    }

    pub(crate) fn forget_old(&mut self, now: Time) {
        while self.finished.pop_front_if(|attempt| now.since(attempt.end) > MEMORY).is_some() {}

        // An idle worker gives its memory back.
        if self.finished.is_empty() && self.open.is_empty() {
            self.finished = VecDeque::new();
            self.open = Slab::new();
        }
    }

    pub(crate) fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.finished.iter().chain(self.open.iter().map(|(_, attempt)| attempt))
    }

    pub(crate) fn open_attempt(&self, key: usize) -> Option<&Attempt> {
        self.open.get(key)
    }

    pub(crate) fn open_count(&self) -> usize {
        self.open.len()
    }

    /// The timed attempts that have no answer yet, with the two times of [`Attempt::due`].
    pub(crate) fn awaited(&self) -> impl Iterator<Item = (&Attempt, Time, Time)> {
        self.open
            .iter()
            .filter_map(|(_, attempt)| attempt.due.map(|(usual, limit)| (attempt, usual, limit)))
    }

    pub(crate) fn finished_newest_first(&self) -> impl Iterator<Item = &Attempt> {
        self.finished.iter().rev()
    }

    pub(crate) fn last_answer(&self) -> Time {
        self.last_answer
    }

    pub(crate) fn last_break(&self) -> Time {
        self.last_break
    }
}
