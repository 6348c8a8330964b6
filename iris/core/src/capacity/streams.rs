//! Whether a worker spends a thread on each stream. An event loop does not, and gunicorn does.
//!
//! The question arises when its streams alone could fill it. It then gets no request until a probe
//! has shown which kind it is.

use std::time::Duration;

use super::{Slots, UNLIMITED};
use crate::Time;
use crate::attempt_log::AttemptLog;
use crate::detect::SIMULTANEOUS;

/// A worker that was only paused must not lose slots to its streams for good.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct StreamCost {
    /// A request has become a stream there. Relayed connections alone raise no question.
    is_in_use: bool,
    /// The most streams beside which it has answered something.
    shown: u32,
    /// When it last ignored a probe that only its streams could have held up, and how many it had.
    found_full: Option<(Time, u32)>,
}

impl StreamCost {
    pub(crate) fn note_stream(&mut self, slots: &Slots) {
        self.is_in_use = true;
        self.publish(slots);
    }

    pub(crate) fn note_probe(
        &mut self,
        log: &AttemptLog,
        slots: &Slots,
        sent: Time,
        is_answered: bool,
    ) {
        let ahead = log.open_attempts().filter(|a| a.is_stream && a.start <= sent).count() as u32;
        let has_free_slot = slots.requests() < slots.assumed();
        if is_answered {
            self.shown = self.shown.max(ahead);
        } else if self.is_in_use && ahead > self.shown && has_free_slot {
            self.found_full = Some((sent, ahead));
        }
        self.publish(slots);
    }

    pub(super) fn review(&mut self, log: &AttemptLog, slots: &Slots, now: Time) {
        if self.is_in_use && slots.streams() > self.shown && self.shown < self.room(slots) {
            let before = log.newest_answered() - SIMULTANEOUS;
            let overtaken = log.open_attempts().filter(|a| a.is_stream && a.start < before);
            self.shown = self.shown.max(overtaken.count() as u32);
        }
        self.found_full
            .take_if(|&mut (found, _)| now.since(found) > MEMORY && !slots.is_full_of_streams());
        self.publish(slots);
    }

    pub(super) fn wants_probe(&self, slots: &Slots) -> bool {
        self.found_full.is_none() && slots.is_full_of_streams()
    }

    /// How many streams would fill it, if each takes a thread.
    fn room(&self, slots: &Slots) -> u32 {
        match (slots.learned(), self.found_full) {
            (None, _) => slots.assumed(),
            (Some(_), Some((_, streams))) => streams,
            // The estimate for a very quick worker is on the high side.
            (Some(_), None) if self.shown == 0 => 1,
            (Some(learned), None) => learned,
        }
    }

    fn publish(&mut self, slots: &Slots) {
        if self.shown >= self.room(slots) {
            self.found_full = None;
        }
        let room = self.room(slots);
        let threshold = match self.found_full {
            _ if !self.is_in_use || self.shown >= room => UNLIMITED,
            Some(_) => 1,
            None => room,
        };
        slots.set_streams(threshold, room);
    }
}
