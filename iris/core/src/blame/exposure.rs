//! Where and when each subject's requests have been, from every worker's attempt log.

use std::time::Duration;

use foldhash::HashMap;

use super::witness::{LOST, PerWindow, RECENT, RECENT_SPAN, windows_of};
use crate::attempt_log::{Attempt, AttemptLog, MEMORY};
use crate::subject::SubjectKey;
use crate::{Pattern, Pool, Time};

/// Means are taken over a short and a long span before the harm, and the larger one counts.
pub(super) type PerSpan<T> = [T; 2];
pub(super) const LONG: usize = 1;

/// One subject's requests across the fleet.
pub(super) struct Exposure {
    spans: PerSpan<Duration>,
    /// For the workers that it has used.
    pub(super) at_workers: Vec<(usize, Load)>,
    /// Its answered requests: all that are remembered, and those of the long span.
    pub(super) served: u32,
    pub(super) served_lately: u32,
    /// Answers a second.
    rates: PerSpan<f32>,
}

/// Requests at one worker.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    /// At the moment of the harm.
    pub(super) then: PerWindow<f32>,
    /// In flight, on average.
    pub(super) mean: PerSpan<f32>,
}

/// The fleet at the moment of a harm.
pub(super) struct Survey {
    pub(super) live: Vec<bool>,
    /// Everyone's requests.
    pub(super) all: Exposure,
    /// In the order of the subjects.
    pub(super) subjects: Vec<Exposure>,
}

impl Exposure {
    pub(super) fn over(spans: PerSpan<Duration>) -> Self {
        Self { spans, at_workers: Vec::new(), served: 0, served_lately: 0, rates: [0.0; 2] }
    }

    /// Its part of all requests. A subject that was never served may still send one in a while.
    pub(super) fn share_of(&self, all: &Self) -> f32 {
        let rate = |exposure: &Self| exposure.rates[0].max(exposure.rates[LONG]);
        let seen = if rate(self) > 0.0 { rate(self) / rate(all).max(rate(self)) } else { 0.0 };
        seen + 1.0 / (all.served + 1) as f32
    }

    fn add(&mut self, worker: usize, log: &AttemptLog, attempt: &Attempt, at: Time) {
        let is_served = attempt.is_answered() && attempt.loss.is_none();
        self.served += u32::from(is_served);
        if attempt.end < at - self.spans[LONG] {
            return;
        }
        self.served_lately += u32::from(is_served);

        if self.at_workers.last().is_none_or(|&(last, _)| last != worker) {
            self.at_workers.push((worker, Load::default()));
        }
        let Some((_, load)) = self.at_workers.last_mut() else { return };
        let windows = windows_of(attempt, at);
        for window in [LOST, RECENT] {
            load.then[window] += f32::from(u8::from(windows[window]));
        }

        // A busy worker's log may not reach back over a whole span.
        for (span, length) in self.spans.into_iter().enumerate() {
            let from = (at - length).max(log.complete_since());
            if attempt.end >= from && from < at {
                let seconds = at.since(from).as_secs_f32();
                let busy = attempt.end.min(at).since(attempt.start.max(from));
                load.mean[span] += busy.as_secs_f32() / seconds;
                self.rates[span] += f32::from(u8::from(is_served)) / seconds;
            }
        }
    }
}

impl Survey {
    /// `index` leads from a subject to its place in `subjects`.
    pub(super) fn take(
        pool: &Pool,
        (harmed, at): (usize, Time),
        mut subjects: Vec<Exposure>,
        index: &HashMap<SubjectKey, usize>,
        templates: &[Pattern],
    ) -> Self {
        let mut all = Exposure::over([RECENT_SPAN, MEMORY]);
        let mut live = Vec::with_capacity(pool.workers().len());
        let mut matches = TemplateMatches { templates, known: HashMap::default() };
        for (number, worker) in pool.workers().iter().enumerate() {
            let stats = worker.stats.lock();
            live.push(
                number == harmed || stats.lost_at().map_or(worker.in_service(), |lost| lost > at),
            );

            let log = &stats.attempt_log;
            for attempt in log.attempts().filter(|attempt| attempt.start <= at) {
                all.add(number, log, attempt, at);
                let mut add = |key| {
                    if let Some(&subject) = index.get(&key) {
                        subjects[subject].add(number, log, attempt, at);
                    }
                };
                let tenant = attempt.tenant.id;
                SubjectKey::all_of(tenant, &attempt.label).for_each(&mut add);
                for template in matches.of(&attempt.label.pattern) {
                    SubjectKey::of_pattern(tenant, template).into_iter().for_each(&mut add);
                }
            }
        }
        Self { live, all, subjects }
    }
}

/// Most requests share a few patterns, so each is compared with the templates only once.
struct TemplateMatches<'a> {
    templates: &'a [Pattern],
    /// By a pattern's hash, a bit for each template that covers it.
    known: HashMap<u64, u32>,
}

impl<'a> TemplateMatches<'a> {
    fn of(&mut self, pattern: &Pattern) -> impl Iterator<Item = &'a Pattern> + use<'a> {
        let templates = (0..u32::BITS).zip(self.templates);
        let compare =
            || templates.clone().map(|(bit, own)| u32::from(own.covers(pattern)) << bit).sum();
        let bits = match self.templates {
            [] => 0,
            _ => *self.known.entry(pattern.hash()).or_insert_with(compare),
        };
        templates.filter(move |(bit, _)| bits >> bit & 1 == 1).map(|(_, template)| template)
    }
}
