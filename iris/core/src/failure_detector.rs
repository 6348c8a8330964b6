//! Finding, in a worker's [`AttemptLog`], the moment at which it crashed or hung.

use std::time::Duration;

use crate::attempt_log::{Attempt, AttemptLog};
use crate::{Harm, Time};

/// A dying worker's connections all break within this time.
pub(crate) const SIMULTANEOUS: Duration = Duration::from_millis(25);

/// A death is found by the next connection or probe, so it lies at most about this far back.
const MAX_DETECTION_DELAY: Duration = Duration::from_secs(2);

/// A stall that lasts this long is a hang, and someone may be to blame.
const HANG: Duration = Duration::from_millis(1500);

#[derive(Debug, Default)]
pub(crate) struct FailureDetector {
    /// Since when the worker has been dead or stalled.
    lost_at: Option<Time>,
    last_stalled: Option<Time>,
    pending: Option<PendingHarm>,
    /// What broke before this time belongs to a harm that is known already.
    accounted_until: Time,
}

/// A harm that has not been passed on to blame.
#[derive(Debug)]
struct PendingHarm {
    harm: Harm,
    began: Time,
    report_at: Time,
}

impl FailureDetector {
    /// Looks for a crash or a stall at a worker that is in service. Returns whether it is stalled.
    pub(crate) fn review(&mut self, log: &AttemptLog, now: Time, is_serial: bool) -> bool {
        if self.lost_at.is_none() {
            self.look_for_restart(log, now, is_serial);
            self.look_for_stall(log, now);
        } else if log.awaited().next().is_none() {
            self.recover();
        }

        let is_stalled = self.lost_at.is_some();
        if is_stalled {
            self.last_stalled = Some(now);
        }
        is_stalled
    }

    /// The worker refuses connections, and did not before. What broke before it last `returned` to
    /// service belongs to an earlier death.
    pub(crate) fn note_death(&mut self, log: &AttemptLog, now: Time, returned: Option<Time>) {
        let is_recent = |&at: &Time| now.since(at) < MAX_DETECTION_DELAY;
        let last_breaks = log.finished_newest_first().take_while(|attempt| attempt.broke);
        let first_break =
            last_breaks.map(|attempt| attempt.end).filter(|&end| Some(end) >= returned).last();

        // The end of a relay looks the same whether the worker finished or died.
        let last_end = log.finished_newest_first().next().map(|attempt| attempt.end);
        let last_end = last_end.filter(|end| log.open_count() == 0 && is_recent(end));
        let began = first_break.filter(is_recent).or(last_end).unwrap_or(now);

        match (self.lost_at, &mut self.pending) {
            // It hung first, so that is when the harm was done.
            (Some(_), Some(pending)) => pending.report_at = now,
            (None, _) if began > self.accounted_until => {
                self.pending = Some(PendingHarm { harm: Harm::Crash, began, report_at: now });
            }
            _ => {}
        }
        self.lost_at = self.lost_at.or(Some(began));
        self.accounted_until = now + SIMULTANEOUS;
    }

    /// The worker shows signs of life. That disproves a hang, but not a crash.
    #[inline]
    pub(crate) fn recover(&mut self) {
        self.lost_at = None;
        self.pending.take_if(|pending| pending.harm == Harm::Hang);
    }

    /// The harm that is ready to be judged, and when it began.
    pub(crate) fn take_harm(&mut self, now: Time) -> Option<(Harm, Time)> {
        let ready = self.pending.take_if(|pending| pending.report_at <= now)?;
        Some((ready.harm, ready.began))
    }

    pub(crate) fn has_pending_harm(&self) -> bool {
        self.pending.is_some()
    }

    pub(crate) fn lost_at(&self) -> Option<Time> {
        self.lost_at
    }

    /// The answers that a stall held up all come just after it.
    pub(crate) fn was_stalled_lately(&self, now: Time) -> bool {
        self.last_stalled.is_some_and(|stalled| now.since(stalled) < HANG)
    }

    /// A supervisor such as gunicorn's keeps the socket open, so a crash refuses no connection. It
    /// shows as the loss of all requests at once. The loss of one tenant's alone proves nothing,
    /// unless the worker could hold no other.
    fn look_for_restart(&mut self, log: &AttemptLog, now: Time, is_serial: bool) {
        if log.last_break() <= self.accounted_until {
            return;
        }

        let is_new = |attempt: &&Attempt| attempt.end > self.accounted_until;
        let broken =
            || log.finished_newest_first().take_while(is_new).filter(|attempt| attempt.broke);
        let Some(last) = broken().next() else { return };

        let together =
            || broken().take_while(|attempt| last.end.since(attempt.end) <= SIMULTANEOUS);
        let began = together().last().map_or(last.end, |first| first.end);
        let hit_several = together().any(|attempt| attempt.tenant.id != last.tenant.id);
        let survived = |attempt: &Attempt| {
            attempt.start < began - SIMULTANEOUS && attempt.end > began && !attempt.broke
        };

        if (hit_several || is_serial) && !log.attempts().any(survived) {
            self.pending = Some(PendingHarm { harm: Harm::Crash, began, report_at: now });
            self.accounted_until = now;
        } else if now.since(last.end) > SIMULTANEOUS && log.last_answer() > last.end {
            self.accounted_until = last.end;
        }
    }

    /// One tenant's overdue requests may be slow by nature. Two tenants' are not, if the worker has
    /// also been silent for as long as an answer should take.
    fn look_for_stall(&mut self, log: &AttemptLog, now: Time) {
        let overdue = || log.awaited().filter(|&(_, _, limit)| limit <= now);
        let Some((first, usual, limit)) = overdue().min_by_key(|&(_, usual, _)| usual) else {
            return;
        };

        let is_silent = now.since(log.last_answer()) >= limit.since(first.start) / 2;
        if is_silent && overdue().any(|(attempt, ..)| attempt.tenant.id != first.tenant.id) {
            let began = usual.max(log.last_answer());
            let hang = PendingHarm { harm: Harm::Hang, began, report_at: began + HANG };
            self.lost_at = Some(began);
            self.pending.get_or_insert(hang);
        }
    }
}
