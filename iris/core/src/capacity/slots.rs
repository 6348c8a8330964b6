//! A worker's slots, and what is in them. Every thread reads and takes them without a lock.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::Work;

pub(crate) const UNLIMITED: u32 = u32::MAX;

/// A worker with fewer requests than this is quiet.
const QUIET: u32 = 8;

#[derive(Debug)]
#[repr(C)]
pub(crate) struct Slots {
    /// The most requests that this router sends it, outside a trial.
    limit: AtomicU32,
    requests: AtomicU32,
    streams: AtomicU32,
    /// Those of `requests` that may be costly.
    costly: AtomicU32,
    /// What it can be counted on to handle. That is `limit`, if there is one.
    assumed: AtomicU32,
    /// The most requests that a trial may bring it to, or zero between trials.
    trial: AtomicU32,
    /// From this many on, streams take slots.
    stream_threshold: AtomicU32,
    /// The slots that streams and requests then share.
    shared: AtomicU32,
    /// What its answers have proven, or zero if its capacity is not learned.
    learned: AtomicU32,
    /// The most that was ever allowed. Requests keep their slots when a limit is lowered.
    most: AtomicU32,
}

impl Default for Slots {
    fn default() -> Self {
        Self {
            limit: UNLIMITED.into(),
            requests: 0.into(),
            streams: 0.into(),
            costly: 0.into(),
            assumed: UNLIMITED.into(),
            trial: 0.into(),
            stream_threshold: UNLIMITED.into(),
            shared: UNLIMITED.into(),
            learned: 0.into(),
            most: 0.into(),
        }
    }
}

impl Slots {
    pub(crate) fn set_fixed(&self, limit: Option<u32>) {
        let limit = limit.unwrap_or(UNLIMITED);
        self.set(0, limit, limit, 0);
    }

    pub(crate) fn set_learned(
        &self,
        proven: u32,
        assumed: u32,
        is_limit: bool,
        trial: Option<u32>,
    ) {
        self.set(proven, assumed, if is_limit { assumed } else { UNLIMITED }, trial.unwrap_or(0));
    }

    pub(crate) fn set_streams(&self, threshold: u32, shared: u32) {
        store_if_changed(&self.most, self.most().max(shared));
        store_if_changed(&self.shared, shared);
        store_if_changed(&self.stream_threshold, threshold);
    }

    #[inline]
    pub(crate) fn limit(&self) -> Option<u32> {
        Some(self.limit.load(Relaxed)).filter(|&limit| limit != UNLIMITED)
    }

    pub(crate) fn learned(&self) -> Option<u32> {
        Some(self.learned.load(Relaxed)).filter(|&learned| learned > 0)
    }

    #[inline]
    pub(crate) fn assumed(&self) -> u32 {
        self.assumed.load(Relaxed)
    }

    /// Whether `assumed` is only the least that it handles, since it has shown no limit yet.
    pub(crate) fn is_guess(&self) -> bool {
        self.limit().is_none() && self.learned().is_some() && !self.streams_count()
    }

    /// The most requests that a trial may bring it to now. None is made behind a stream, which may never end.
    pub(crate) fn trial(&self) -> u32 {
        if self.streams_count() { 0 } else { self.trial.load(Relaxed) }
    }

    pub(crate) fn is_trial_full(&self) -> bool {
        (1..=self.requests()).contains(&self.trial())
    }

    #[inline]
    pub(crate) fn requests(&self) -> u32 {
        self.requests.load(Relaxed)
    }

    #[inline]
    pub(crate) fn streams(&self) -> u32 {
        self.streams.load(Relaxed)
    }

    #[inline]
    pub(crate) fn costly(&self) -> u32 {
        self.costly.load(Relaxed)
    }

    pub(crate) fn most(&self) -> u32 {
        self.most.load(Relaxed)
    }

    #[inline]
    pub(crate) fn streams_count(&self) -> bool {
        self.streams() >= self.stream_threshold.load(Relaxed)
    }

    pub(crate) fn is_full_of_streams(&self) -> bool {
        self.streams_count() && self.streams() >= self.shared.load(Relaxed)
    }

    /// Under its limit.
    #[inline]
    pub(crate) fn free(&self) -> u32 {
        self.for_requests(&self.limit).saturating_sub(self.requests.load(SeqCst))
    }

    /// Of those that it can be counted on to have.
    #[inline]
    pub(crate) fn surely_free(&self) -> u32 {
        self.for_requests(&self.assumed).saturating_sub(self.requests())
    }

    /// Those that are free, or are held by cheap requests.
    pub(crate) fn not_held_long(&self) -> u32 {
        self.for_requests(&self.assumed).saturating_sub(self.costly())
    }

    /// Whether a further request might wait inside the worker. A quiet worker has had no occasion to
    /// prove much, so it gets the benefit of the doubt unless that wait would be long.
    #[inline]
    pub(crate) fn is_risky(&self) -> bool {
        self.surely_free() == 0 && (self.costly() > 0 || self.requests() >= QUIET)
    }

    /// Takes a slot, unless another thread took the last one.
    #[inline]
    pub(crate) fn take(&self, work: Work, is_costly: bool) -> bool {
        if work == Work::Stream {
            self.streams.fetch_add(1, Relaxed);
            return true;
        }
        let limit = self.for_requests(&self.limit).max(self.trial());
        let is_taken =
            self.requests.fetch_update(Relaxed, Relaxed, |n| (n < limit).then(|| n + 1)).is_ok();
        if is_taken && is_costly {
            self.costly.fetch_add(1, Relaxed);
        }
        is_taken
    }

    #[inline]
    pub(crate) fn release(&self, work: Work, is_costly: bool) {
        if is_costly && work == Work::Request {
            self.costly.fetch_sub(1, Relaxed);
        }
        let count = if work == Work::Request { &self.requests } else { &self.streams };
        let before = count.fetch_sub(1, SeqCst);
        debug_assert!(before > 0, "a worker released more than it took");
    }

    /// Takes a slot whether or not there is one.
    #[cfg(test)]
    pub(crate) fn overfill(&self) {
        self.requests.fetch_add(1, Relaxed);
    }

    #[inline]
    fn for_requests(&self, slots: &AtomicU32) -> u32 {
        match self.streams_count() {
            true => self.shared.load(Relaxed).saturating_sub(self.streams()),
            false => slots.load(Relaxed),
        }
    }

    fn set(&self, learned: u32, assumed: u32, limit: u32, trial: u32) {
        store_if_changed(&self.most, self.most().max(limit).max(trial));
        store_if_changed(&self.learned, learned);
        store_if_changed(&self.assumed, assumed);
        store_if_changed(&self.limit, limit);
        store_if_changed(&self.trial, trial);
    }
}

/// A write would take the cache line from every serving thread.
fn store_if_changed(cell: &AtomicU32, value: u32) {
    if cell.load(Relaxed) != value {
        cell.store(value, Relaxed);
    }
}
