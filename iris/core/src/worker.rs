//! One worker's slots and condition, shared by all threads.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use parking_lot::Mutex;

use crate::feedback::Feedback;
use crate::health::Tracker;
use crate::ledger::Ledger;
use crate::{Health, HealthPolicy, Probe, Time, Work};

/// The share of its usual traffic that a returning worker starts with.
const RAMP_START: f32 = 0.1;

/// Steering reads only the atomics. Aligned so that two workers share no cache line.
#[derive(Debug)]
#[repr(align(128))]
pub struct Worker {
    id: String,
    layer: usize,
    capacity: Option<u32>,
    requests: AtomicU32,
    streams: AtomicU32,
    healthy: AtomicBool,
    drained: AtomicBool,
    pub(crate) stalled: AtomicBool,
    /// The suspects and quarantined tenants that are kept to it.
    pub(crate) pins: AtomicU32,
    /// The bits of an `f32`.
    share: AtomicU32,
    pub(crate) condition: Mutex<Condition>,
}

#[derive(Debug, Default)]
pub(crate) struct Condition {
    tracker: Tracker,
    /// When it last came back into service.
    pub(crate) returned: Option<Time>,
    last_probe: Time,
    pub(crate) ledger: Ledger,
    pub(crate) feedback: Feedback,
}

impl Worker {
    pub(crate) fn new(id: String, layer: usize, capacity: Option<u32>) -> Self {
        Self {
            id,
            layer,
            capacity,
            requests: 0.into(),
            streams: 0.into(),
            healthy: true.into(),
            drained: false.into(),
            stalled: false.into(),
            pins: 0.into(),
            share: 1f32.to_bits().into(),
            condition: Mutex::default(),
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
        self.condition.lock().tracker.health()
    }

    pub fn in_service(&self) -> bool {
        self.healthy.load(Relaxed) && !self.is_drained()
    }

    pub fn is_drained(&self) -> bool {
        self.drained.load(Relaxed)
    }

    /// A drained worker finishes what it has and gets nothing new. It keeps its place in shards.
    pub fn set_drained(&self, drained: bool) {
        self.drained.store(drained, Relaxed);
    }

    /// Whether several tenants' requests are overdue there, and it answers nothing.
    pub fn is_stalled(&self) -> bool {
        self.stalled.load(Relaxed)
    }

    /// The share of choices that it is a candidate for: under 1 while it ramps up, is slow, or
    /// reports high load.
    pub fn share(&self) -> f32 {
        f32::from_bits(self.share.load(Relaxed))
    }

    /// Takes in its own report of how busy it is, where 1 is fully.
    pub fn report_load(&self, utilization: f32, now: Time) {
        self.condition.lock().feedback.report(utilization, now);
    }

    pub(crate) fn is_responsive(&self) -> bool {
        self.in_service() && !self.is_stalled()
    }

    pub(crate) fn load(&self) -> u32 {
        self.requests().saturating_add(self.streams())
    }

    pub(crate) fn free_slots(&self) -> u32 {
        self.capacity.unwrap_or(u32::MAX).saturating_sub(self.requests.load(SeqCst))
    }

    /// Takes a slot, unless another thread took the last one.
    pub(crate) fn reserve(&self, work: Work) -> bool {
        let limit = self.capacity.filter(|_| work == Work::Request).unwrap_or(u32::MAX);
        self.count(work).fetch_update(Relaxed, Relaxed, |n| (n < limit).then(|| n + 1)).is_ok()
    }

    pub(crate) fn release(&self, work: Work) {
        self.count(work).fetch_sub(1, SeqCst);
    }

    /// Returns the new health if it changed.
    pub(crate) fn record(&self, probe: Probe, now: Time, policy: &HealthPolicy) -> Option<Health> {
        let condition = &mut *self.condition.lock();
        // A probe may be queued behind tenants' requests, and no tenant may take a live worker out.
        let answered =
            condition.ledger.last_answer > std::mem::replace(&mut condition.last_probe, now);
        // Streams are mostly idle, so they excuse only a worker that can do nothing beside one.
        let is_busy = self.requests() > 0 || (self.streams() > 0 && self.capacity == Some(1));
        if probe == Probe::Unanswered && (answered || is_busy) {
            return None;
        }
        let before = condition.tracker.health();
        condition.tracker.record(probe, policy);
        let after = condition.tracker.health();
        match (before, after) {
            (Health::Down, Health::Up) => {
                condition.returned = Some(now);
                condition.ledger.recover();
                condition.feedback = Feedback::default();
            }
            (Health::Up, Health::Down) if probe == Probe::Refused => {
                condition.ledger.note_death(now, condition.returned)
            }
            _ => {}
        }
        self.update_share(condition, now, policy.ramp);
        self.healthy.store(after != Health::Down, Relaxed);
        (after != before).then_some(after)
    }

    pub(crate) fn update_share(&self, condition: &Condition, now: Time, ramp: Duration) {
        let share = condition.ramp_share(now, ramp) * condition.feedback.share(now);
        if share != self.share() {
            self.share.store(share.to_bits(), Relaxed);
        }
    }

    fn count(&self, work: Work) -> &AtomicU32 {
        match work {
            Work::Request => &self.requests,
            Work::Stream => &self.streams,
        }
    }
}

impl Condition {
    pub(crate) fn ramp_share(&self, now: Time, ramp: Duration) -> f32 {
        match self.returned.map(|returned| now.since(returned)) {
            Some(up_for) if up_for < ramp => {
                RAMP_START + (1.0 - RAMP_START) * up_for.div_duration_f32(ramp)
            }
            _ => 1.0,
        }
    }
}
