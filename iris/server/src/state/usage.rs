//! What is counted for each tenant, and what becomes of the counts when it is forgotten.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::snapshot::serial;

/// What is counted for a tenant in a pool, across changes to both.
pub struct Usage {
    /// No other tenant has it, and it is never zero.
    pub serial: u64,
    pub(super) permits: AtomicUsize,
    counted: AtomicCounts,
    /// How much of `counted` has gone into metrics.
    reported: AtomicCounts,
    used: AtomicBool,
    totals: Arc<TenantTotals>,
}

/// Of all pools.
#[derive(Default)]
pub(super) struct TenantTotals {
    pub(super) active: AtomicUsize,
    /// What tenants had not reported when they were forgotten.
    departed: AtomicCounts,
}

impl TenantTotals {
    pub(super) fn active(&self) -> usize {
        self.active.load(Relaxed)
    }

    pub(super) fn take_departed(&self) -> Counts {
        self.departed.replace(Counts::default())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Requests and relayed connections.
    pub requests: u64,
    /// Those that ended in a 5xx, a refusal, or a failure of the worker.
    pub errors: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.errors += other.errors;
    }
}

#[derive(Default)]
struct AtomicCounts {
    requests: AtomicU64,
    errors: AtomicU64,
}

impl AtomicCounts {
    fn get(&self) -> Counts {
        Counts { requests: self.requests.load(Relaxed), errors: self.errors.load(Relaxed) }
    }

    fn add(&self, counts: Counts) {
        self.requests.fetch_add(counts.requests, Relaxed);
        if counts.errors > 0 {
            self.errors.fetch_add(counts.errors, Relaxed);
        }
    }

    fn replace(&self, counts: Counts) -> Counts {
        let requests = self.requests.swap(counts.requests, Relaxed);
        Counts { requests, errors: self.errors.swap(counts.errors, Relaxed) }
    }
}

impl Usage {
    pub(super) fn new(totals: &Arc<TenantTotals>) -> Arc<Self> {
        let (permits, counted, reported) = Default::default();
        let serial = serial();
        Arc::new(Self {
            serial,
            permits,
            counted,
            reported,
            used: true.into(),
            totals: totals.clone(),
        })
    }

    pub fn count(&self, failed: bool) {
        self.counted.add(Counts { requests: 1, errors: failed.into() });
    }

    pub fn counts(&self) -> Counts {
        self.counted.get()
    }

    /// What was counted since the last call.
    pub fn take_unreported(&self) -> Counts {
        let now = self.counted.get();
        let before = self.reported.replace(now);
        Counts { requests: now.requests - before.requests, errors: now.errors - before.errors }
    }

    pub fn connections(&self) -> usize {
        self.permits.load(Relaxed)
    }

    /// Whether it was used since the last call.
    pub(super) fn take_use(&self) -> bool {
        self.used.swap(false, Relaxed)
    }

    pub(super) fn note_use(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        self.totals.departed.add(self.take_unreported());
    }
}
