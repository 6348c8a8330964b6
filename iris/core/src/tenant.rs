use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::retry::Budget;

/// One tenant's state in one pool, made by [`Pool::tenant`](crate::Pool::tenant).
#[derive(Debug)]
pub struct Tenant {
    footprint: Box<[u32]>,
    pub(crate) in_flight: AtomicU32,
    pub(crate) budget: Budget,
}

impl Tenant {
    pub(crate) fn new(footprint: &[usize], budget: Budget) -> Self {
        let footprint = footprint.iter().map(|&worker| worker as u32).collect();
        Self { footprint, in_flight: AtomicU32::new(0), budget }
    }

    /// The numbers of its workers, in steering order.
    pub fn footprint(&self) -> impl Iterator<Item = usize> + Clone {
        self.footprint.iter().map(|&worker| worker as usize)
    }

    /// Its requests and streams that are at workers now.
    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }
}
