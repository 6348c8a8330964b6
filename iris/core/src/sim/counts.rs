//! What clients saw, in a simulation or a drill.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Arrival, Scenario};
use crate::Time;

/// A big tenant is judged on the requests that it sends this long after the fault began, or later.
const SETTLED: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, Debug)]
pub struct RequestResult {
    /// It got 200, however late.
    pub is_good: bool,
    pub latency: Duration,
    /// The worker that answered.
    pub worker: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct RequestCounts {
    culprits: Vec<usize>,
    fault: std::ops::Range<Time>,
    deadline: Duration,
    /// Other tenants' requests that were sent during the fault.
    pub others_sent: u64,
    /// Their requests that failed, also those sent just before or after it.
    pub others_failed: u64,
    pub others_failed_posts: u64,
    pub others_hurt: BTreeSet<usize>,
    /// The same two for the bad tenants' usual requests.
    pub own_sent: u64,
    pub own_failed: u64,
    /// The fault's own requests: all, and those that a worker answered.
    pub extra_sent: u64,
    pub extra_answered: u64,
    /// Those of the fault's last seconds: all, and those that did not fail.
    pub settled_sent: u64,
    pub settled_served: u64,
    /// The fault's requests that were answered, by worker and tenant.
    pub extra_by_worker: BTreeMap<usize, BTreeMap<usize, u64>>,
    /// Each worker's answers to requests from before the fault, and from during it.
    pub answers: Vec<[u64; 2]>,
}

impl RequestCounts {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            culprits: scenario.culprits(),
            fault: scenario.fault_span(),
            deadline: scenario.deadline,
            answers: vec![[0; 2]; scenario.workers()],
            ..Self::default()
        }
    }

    /// For the latency of another tenant's request, returns 0 if it ended before the fault and 1 if it
    /// was sent during it.
    pub fn record(&mut self, request: &Arrival, ending: RequestResult) -> Option<usize> {
        let failed = !ending.is_good || ending.latency > self.deadline;
        let phase =
            (request.at < self.fault.end).then(|| usize::from(request.at >= self.fault.start));
        if let Some((worker, phase)) = ending.worker.zip(phase) {
            self.answers[worker][phase] += 1;
        }

        if request.is_extra {
            let is_settled = request.at >= self.fault.start + SETTLED;
            self.extra_sent += 1;
            self.settled_sent += u64::from(is_settled);
            self.settled_served += u64::from(is_settled && !failed);
            if let Some(worker) = ending.worker {
                self.extra_answered += 1;
                *self
                    .extra_by_worker
                    .entry(worker)
                    .or_default()
                    .entry(request.tenant)
                    .or_default() += 1;
            }
            return None;
        }

        if self.culprits.contains(&request.tenant) {
            self.own_sent += u64::from(phase == Some(1));
            self.own_failed += u64::from(failed);
            return None;
        }
        self.others_sent += u64::from(phase == Some(1));
        if failed {
            self.others_failed += 1;
            self.others_failed_posts += u64::from(request.is_post);
            self.others_hurt.insert(request.tenant);
        }

        // One that the fault caught in flight would make the calm look slow.
        phase.filter(|&phase| phase == 1 || request.at + ending.latency <= self.fault.start)
    }

    pub fn failed_share(&self) -> f64 {
        self.others_failed as f64 / self.others_sent.max(1) as f64
    }

    pub fn own_failed_share(&self) -> f64 {
        self.own_failed as f64 / self.own_sent.max(1) as f64
    }

    /// A worker's share of all answers during the fault, against its share before.
    pub fn traffic_kept(&self, worker: usize) -> f64 {
        let share = |phase: usize| {
            self.answers[worker][phase] as f64
                / self.answers.iter().map(|all| all[phase]).sum::<u64>() as f64
        };
        share(1) / share(0)
    }

    /// On the workers that the first bad tenant shares with others, its answers against the mean of theirs.
    pub fn contested_ratio(&self) -> Option<f64> {
        let first = self.culprits.first()?;
        let contested =
            self.extra_by_worker.values().filter(|by| by.len() > 1 && by.contains_key(first));
        let (own, theirs) = contested.fold((0.0, 0.0), |(own, theirs), by| {
            let rest = by.values().sum::<u64>() - by[first];
            (own + by[first] as f64, theirs + rest as f64 / (by.len() - 1) as f64)
        });
        (theirs > 0.0).then(|| own / theirs)
    }
}
