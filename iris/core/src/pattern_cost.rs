//! Where a pool's slot-seconds go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::attempt_log::MEMORY;
use crate::{Pattern, Pool, Time};

/// One tenant's requests of one pattern, over the last few seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct PatternCost {
    pub tenant: Arc<str>,
    pub pattern: Pattern,
    /// The mean number that they held, which is their slot-seconds per second.
    pub slots: f32,
    /// How long each has held its slot, on average.
    pub mean: Duration,
}

impl Pool {
    /// Those that held the most slots come first.
    pub fn costliest_patterns(&self, now: Time, count: usize) -> Vec<PatternCost> {
        let mut costs = BTreeMap::new();
        for number in self.members() {
            let log = &self.workers()[number].stats.lock().attempt_log;
            let from = log.complete_since().max(now - MEMORY);
            let span = now.since(from).max(Duration::from_millis(1));
            for attempt in log.attempts().filter(|a| !a.is_stream && a.end > from) {
                let pattern = attempt.label.pattern;
                let (cost, requests) =
                    costs.entry((attempt.tenant.id, pattern.hash())).or_insert_with(|| {
                        let tenant = attempt.tenant.name().clone();
                        (PatternCost { tenant, pattern, slots: 0.0, mean: Duration::ZERO }, 0)
                    });
                let end = attempt.end.min(now);
                cost.slots += end.since(attempt.start.max(from)).div_duration_f32(span);
                cost.mean += end.since(attempt.start);
                *requests += 1;
            }
        }

        let with_mean = |(cost, requests): (PatternCost, u32)| PatternCost {
            mean: cost.mean / requests,
            ..cost
        };
        let mut costs: Vec<_> = costs.into_values().map(with_mean).collect();
        costs.sort_by(|a, b| b.slots.total_cmp(&a.slots));
        costs.truncate(count);
        costs
    }
}
