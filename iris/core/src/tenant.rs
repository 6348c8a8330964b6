//! One tenant's state in one pool, shared by all threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};

use parking_lot::Mutex;

use crate::Rate;
use crate::admission::Gate;
use crate::feedback::Pace;
use crate::growth::Demand;
use crate::retry::Budget;

#[derive(Clone, Copy, Debug)]
pub struct TenantPolicy {
    pub shard_size: usize,
    /// Its share of a worker, against other tenants that wait for the same one.
    pub weight: u32,
    pub max_in_flight: Option<u32>,
    pub rate_limit: Option<Rate>,
    /// Whether the retry-storm throttle may refuse it.
    pub throttle: bool,
    /// Whether blame may pin and quarantine it.
    pub quarantine: bool,
}

impl TenantPolicy {
    pub fn new(shard_size: usize) -> Self {
        let (max_in_flight, rate_limit) = (None, None);
        Self { shard_size, weight: 1, max_in_flight, rate_limit, throttle: true, quarantine: true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Normal,
    Probation,
    Suspect,
    Quarantined,
}

/// Made by [`Pool::tenant`](crate::Pool::tenant).
#[derive(Debug)]
pub struct Tenant {
    name: Arc<str>,
    pub(crate) id: u64,
    pub(crate) policy: TenantPolicy,
    /// Its footprint in steering order, followed by the ranks that growth may add.
    pub(crate) places: Box<[Place]>,
    /// How many places the footprint has: at first, and now.
    pub(crate) base_size: usize,
    pub(crate) size: AtomicUsize,
    pub(crate) in_flight: AtomicU32,
    pub(crate) queued: AtomicU32,
    standing: AtomicU8,
    /// It is kept to the places that are marked.
    pub(crate) is_pinned: AtomicBool,
    pub(crate) budget: Budget,
    pub(crate) habits: Mutex<Habits>,
}

/// A tenant's relation to one of its workers.
#[derive(Debug)]
pub(crate) struct Place {
    worker: u32,
    /// The slots that it holds there.
    pub(crate) held: AtomicU32,
    pub(crate) pinned: AtomicBool,
    /// Because of the pin, other tenants keep away.
    pub(crate) repels: AtomicBool,
}

/// What is learnt from its traffic.
#[derive(Debug, Default)]
pub(crate) struct Habits {
    pub(crate) gate: Gate,
    pub(crate) pace: Pace,
    pub(crate) demand: Demand,
}

impl Place {
    pub(crate) fn worker(&self) -> usize {
        self.worker as usize
    }
}

impl Tenant {
    pub(crate) fn new(
        name: &str,
        id: u64,
        policy: TenantPolicy,
        (workers, base_size): (Vec<usize>, usize),
        budget: Budget,
    ) -> Self {
        let place = |worker| Place {
            worker: worker as u32,
            held: 0.into(),
            pinned: false.into(),
            repels: false.into(),
        };
        Self {
            name: name.into(),
            id,
            policy,
            places: workers.into_iter().map(place).collect(),
            base_size,
            size: base_size.into(),
            in_flight: 0.into(),
            queued: 0.into(),
            standing: AtomicU8::new(Standing::Normal as u8),
            is_pinned: false.into(),
            budget,
            habits: Mutex::default(),
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// The numbers of its workers, in steering order, with any that it has grown into.
    pub fn footprint(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.active_places().iter().map(Place::worker)
    }

    /// The workers that it is kept to as a suspect or in quarantine.
    pub fn pins(&self) -> impl Iterator<Item = usize> + Clone {
        self.places.iter().filter(|place| place.pinned.load(Relaxed)).map(Place::worker)
    }

    /// Its requests and streams that are at workers now.
    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    /// Its requests that wait for a slot.
    pub fn queued(&self) -> u32 {
        self.queued.load(Relaxed)
    }

    pub fn standing(&self) -> Standing {
        use Standing::*;
        [Normal, Probation, Suspect, Quarantined][usize::from(self.standing.load(Relaxed))]
    }

    pub(crate) fn set_standing(&self, standing: Standing) {
        self.standing.store(standing as u8, Relaxed);
    }

    pub(crate) fn active_places(&self) -> &[Place] {
        &self.places[..self.size.load(Relaxed)]
    }
}
