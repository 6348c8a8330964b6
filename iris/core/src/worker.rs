//! One worker's slots and health, shared by all threads.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use parking_lot::Mutex;

use crate::health::Tracker;
use crate::{Health, HealthPolicy, Probe, Time, Work};

/// The share of its usual traffic that a returning worker starts with.
const RAMP_START: f32 = 0.1;

/// Aligned so that threads busy with different workers share no cache line.
#[derive(Debug)]
#[repr(align(128))]
pub struct Worker {
    id: String,
    layer: usize,
    capacity: Option<u32>,
    requests: AtomicU32,
    streams: AtomicU32,
    /// Mirrors `tracker`, so that steering takes no lock.
    in_service: AtomicBool,
    ramp_ends: AtomicU64,
    answered_since_probe: AtomicBool,
    tracker: Mutex<Tracker>,
}

impl Worker {
    pub(crate) fn new(id: String, layer: usize, capacity: Option<u32>) -> Self {
        Self {
            id,
            layer,
            capacity,
            requests: AtomicU32::new(0),
            streams: AtomicU32::new(0),
            in_service: AtomicBool::new(true),
            ramp_ends: AtomicU64::new(0),
            answered_since_probe: AtomicBool::new(false),
            tracker: Mutex::new(Tracker::new()),
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn layer(&self) -> usize {
        self.layer
    }

    pub fn capacity(&self) -> Option<u32> {
        self.capacity
    }

    /// Requests that hold a slot.
    pub fn requests(&self) -> u32 {
        self.requests.load(Relaxed)
    }

    /// Long-lived streams, which hold no slot.
    pub fn streams(&self) -> u32 {
        self.streams.load(Relaxed)
    }

    pub fn health(&self) -> Health {
        self.tracker.lock().health()
    }

    pub fn in_service(&self) -> bool {
        self.in_service.load(Relaxed)
    }

    /// The share of its usual traffic that it should get: below 1 while it ramps up.
    pub(crate) fn share(&self, now: Time, policy: &HealthPolicy) -> f32 {
        let ends = Time::from_nanos(self.ramp_ends.load(Relaxed));
        if ends <= now {
            return 1.0;
        }
        let left = ends.since(now).div_duration_f32(policy.ramp).min(1.0);
        1.0 - left * (1.0 - RAMP_START)
    }

    pub(crate) fn load(&self) -> u32 {
        self.requests().saturating_add(self.streams())
    }

    pub(crate) fn has_room(&self, work: Work) -> bool {
        self.count(work).load(Relaxed) < self.limit(work)
    }

    /// Takes a slot, unless another thread took the last one.
    pub(crate) fn reserve(&self, work: Work) -> bool {
        let limit = self.limit(work);
        self.count(work).fetch_update(Relaxed, Relaxed, |n| (n < limit).then(|| n + 1)).is_ok()
    }

    pub(crate) fn release(&self, work: Work) {
        self.count(work).fetch_sub(1, Relaxed);
    }

    pub(crate) fn note_answer(&self) {
        // Reading first keeps the common case from writing.
        if !self.answered_since_probe.load(Relaxed) {
            self.answered_since_probe.store(true, Relaxed);
        }
    }

    /// Returns the new health if it changed.
    pub(crate) fn record(&self, probe: Probe, now: Time, policy: &HealthPolicy) -> Option<Health> {
        // A probe may be queued behind tenants' requests, and no tenant may take a live worker out.
        let answered = self.answered_since_probe.swap(false, Relaxed);
        if probe == Probe::Unanswered && (answered || !self.has_room(Work::Request)) {
            return None;
        }
        let mut tracker = self.tracker.lock();
        let before = tracker.health();
        tracker.record(probe, policy);
        let after = tracker.health();
        if (before, after) == (Health::Down, Health::Up) {
            self.ramp_ends.store((now + policy.ramp).as_nanos(), Relaxed);
        }
        self.in_service.store(after != Health::Down, Relaxed);
        (after != before).then_some(after)
    }

    fn count(&self, work: Work) -> &AtomicU32 {
        match work {
            Work::Request => &self.requests,
            Work::Stream => &self.streams,
        }
    }

    fn limit(&self, work: Work) -> u32 {
        self.capacity.filter(|_| work == Work::Request).unwrap_or(u32::MAX)
    }
}
