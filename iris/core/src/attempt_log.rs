//! Who is at a worker and who just was, and from that, the moment at which it crashed or hung.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use crate::{Harm, PoolTenant, Time};

/// Finished visits are kept for this long: a harm is judged up to two seconds after it began, and
/// blame looks one second further back.
const MEMORY: Duration = Duration::from_secs(3);
const MAX_FINISHED: usize = 1024;
const EVICTED_AT_ONCE: usize = 16;

/// A dying worker's connections all break within this time.
pub(crate) const SIMULTANEOUS: Duration = Duration::from_millis(25);

/// A death is found by the next connection or probe, so it lies at most about this far back.
const DISCOVERY: Duration = Duration::from_secs(2);

/// A stall that lasts this long is a hang, and someone may be to blame.
const HANG: Duration = Duration::from_millis(1500);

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

#[derive(Debug, Default)]
pub(crate) struct AttemptLog {
    open: Slab<Attempt>,
    /// Oldest first.
    finished: VecDeque<Attempt>,
    pub(crate) last_answer: Time,
    /// Spares each tick a look through all the visits.
    last_break: Time,
    /// Since when it has been dead or stalled.
    pub(crate) lost: Option<Time>,
    last_stalled: Option<Time>,
    /// A harm that has not been judged: when it began, and when to judge it.
    pending: Option<(Harm, Time, Time)>,
    /// What broke before this time belongs to a harm that is known already.
    accounted_until: Time,
}

impl AttemptLog {
    pub(crate) fn open(&mut self, attempt: Attempt) -> usize {
        self.open.insert(attempt)
    }

    pub(crate) fn answer(&mut self, key: usize, now: Time) {
        if let Some(attempt) = self.open.get_mut(key) {
            attempt.due = None;
        }
        self.last_answer = now;
        self.recover();
    }

    pub(crate) fn close(&mut self, key: usize, now: Time, broke: bool) {
        let Some(attempt) = self.open.try_remove(key) else { return };
        if self.finished.len() == MAX_FINISHED {
            self.finished.drain(..EVICTED_AT_ONCE);
        }
        let end = now.max(attempt.start);
        if broke {
            self.last_break = self.last_break.max(end);
        }
        self.finished.push_back(Attempt { end, broke, ..attempt });
    }

    /// For a request that turns out never to have reached the worker.
    pub(crate) fn cancel(&mut self, key: usize) {
        self.open.try_remove(key);
    }

    pub(crate) fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.finished.iter().chain(self.open.iter().map(|(_, attempt)| attempt))
    }

    /// The answers that a stall held up all come just after it.
    pub(crate) fn was_stalled_lately(&self, now: Time) -> bool {
        self.last_stalled.is_some_and(|stalled| now.since(stalled) < HANG)
    }

    pub(crate) fn recover(&mut self) {
        self.lost = None;
        self.pending.take_if(|(harm, ..)| *harm == Harm::Hang);
    }

    /// It refuses connections, and did not before. What broke before it last `returned` to service
    /// belongs to an earlier death.
    pub(crate) fn note_death(&mut self, now: Time, returned: Option<Time>) {
        // The end of a relay looks the same whether the worker finished or died.
        let last_end = self.finished.back().map(|attempt| attempt.end);
        let last_end = last_end.filter(|&end| self.open.is_empty() && now.since(end) < DISCOVERY);
        let first_break = self
            .last_breaks()
            .map(|attempt| attempt.end)
            .filter(|&end| Some(end) >= returned)
            .last();
        let at = first_break.filter(|&at| now.since(at) < DISCOVERY).or(last_end).unwrap_or(now);
        match (self.lost, &mut self.pending) {
            // It hung first, so that is when the harm was done.
            (Some(_), Some((_, _, judge_at))) => *judge_at = now,
            (None, _) if at > self.accounted_until => self.pending = Some((Harm::Crash, at, now)),
            _ => {}
        }
        self.lost = self.lost.or(Some(at));
        self.accounted_until = now + SIMULTANEOUS;
    }

    pub(crate) fn forget_old(&mut self, now: Time) {
        while self.finished.pop_front_if(|attempt| now.since(attempt.end) > MEMORY).is_some() {}
        if self.finished.is_empty() && self.open.is_empty() {
            (self.finished, self.open) = Default::default();
        }
    }

    /// Looks for trouble at a worker that is in service. Returns whether it is stalled.
    pub(crate) fn review(&mut self, now: Time, serves_one_at_a_time: bool) -> bool {
        if self.lost.is_none() {
            self.look_for_restart(now, serves_one_at_a_time);
            self.look_for_stall(now);
        } else if self.awaited().next().is_none() {
            self.recover();
        }
        self.last_stalled = self.lost.map(|_| now).or(self.last_stalled);
        self.lost.is_some()
    }

    pub(crate) fn has_pending_harm(&self) -> bool {
        self.pending.is_some()
    }

    /// The harm that is ready to be judged, and when it began.
    pub(crate) fn take_harm(&mut self, now: Time) -> Option<(Harm, Time)> {
        self.pending.take_if(|&mut (.., judge_at)| judge_at <= now).map(|(harm, at, _)| (harm, at))
    }

    /// A supervisor such as gunicorn's keeps the socket open, so a crash refuses no connection. It
    /// shows as the loss of all requests at once. The loss of one tenant's alone proves nothing,
    /// unless the worker could hold no other.
    fn look_for_restart(&mut self, now: Time, serves_one_at_a_time: bool) {
        if self.last_break <= self.accounted_until {
            return;
        }
        let fresh = |attempt: &&Attempt| attempt.end > self.accounted_until;
        let broken =
            || self.finished.iter().rev().take_while(fresh).filter(|attempt| attempt.broke);
        let Some(last) = broken().next() else { return };
        let together =
            || broken().take_while(|attempt| last.end.since(attempt.end) <= SIMULTANEOUS);
        let at = together().last().map_or(last.end, |first| first.end);
        let several = together().any(|attempt| attempt.tenant.id != last.tenant.id);
        let survived = |attempt: &Attempt| {
            attempt.start < at - SIMULTANEOUS && attempt.end > at && !attempt.broke
        };
        if (several || serves_one_at_a_time) && !self.attempts().any(survived) {
            self.pending = Some((Harm::Crash, at, now));
            self.accounted_until = now;
        } else if now.since(last.end) > SIMULTANEOUS && self.last_answer > last.end {
            self.accounted_until = last.end;
        }
    }

    /// One tenant's overdue requests may be slow by nature. Two tenants' are not, if the worker has
    /// also been silent for as long as an answer should take.
    fn look_for_stall(&mut self, now: Time) {
        let overdue = || self.awaited().filter(|&(_, _, limit)| limit <= now);
        let Some((first, usual, limit)) = overdue().min_by_key(|&(_, usual, _)| usual) else {
            return;
        };
        let is_silent = now.since(self.last_answer) >= limit.since(first.start) / 2;
        if is_silent && overdue().any(|(attempt, ..)| attempt.tenant.id != first.tenant.id) {
            let at = usual.max(self.last_answer);
            self.lost = Some(at);
            self.pending = self.pending.or(Some((Harm::Hang, at, at + HANG)));
        }
    }

    fn awaited(&self) -> impl Iterator<Item = (&Attempt, Time, Time)> {
        self.open
            .iter()
            .filter_map(|(_, attempt)| attempt.due.map(|(usual, limit)| (attempt, usual, limit)))
    }

    /// The visits that broke since the last one that did not, newest first.
    fn last_breaks(&self) -> impl Iterator<Item = &Attempt> {
        self.finished.iter().rev().take_while(|attempt| attempt.broke)
    }
}
