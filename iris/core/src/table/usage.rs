//! What is counted for each tenant, over all pools.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

#[derive(Debug, Default)]
pub struct Usage {
    connections: AtomicUsize,
    /// The bytes of disk that are set aside for its bodies.
    pub spooled: AtomicU64,
    counted: AtomicCounts,
    /// How much of `counted` has gone into metrics.
    reported: AtomicCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Requests and relayed connections.
    pub requests: u64,
    /// Those that ended in a 5xx, a refusal, or a failure of the worker.
    pub errors: u64,
}

#[derive(Debug, Default)]
pub(super) struct AtomicCounts {
    requests: AtomicU64,
    errors: AtomicU64,
}

impl Usage {
    #[inline]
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

    #[inline]
    pub fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }

    /// Counts one more connection, unless there are `limit` already.
    #[inline]
    pub fn add_connection(&self, limit: usize) -> bool {
        let add = |open| (open < limit).then(|| open + 1);
        self.connections.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    #[inline]
    pub fn remove_connection(&self) {
        let before = self.connections.fetch_sub(1, Relaxed);
        debug_assert!(before > 0);
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.errors += other.errors;
    }
}

impl AtomicCounts {
    fn get(&self) -> Counts {
        Counts { requests: self.requests.load(Relaxed), errors: self.errors.load(Relaxed) }
    }

    #[inline]
    pub(super) fn add(&self, counts: Counts) {
        self.requests.fetch_add(counts.requests, Relaxed);
        if counts.errors > 0 {
            self.errors.fetch_add(counts.errors, Relaxed);
        }
    }

    pub(super) fn replace(&self, counts: Counts) -> Counts {
        Counts {
            requests: self.requests.swap(counts.requests, Relaxed),
            errors: self.errors.swap(counts.errors, Relaxed),
        }
    }
}
