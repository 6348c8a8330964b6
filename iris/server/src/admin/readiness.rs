//! `/ready`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::control::{Arrival, Keeper};
use crate::state::Stage;

pub(super) struct Readiness {
    /// It does not turn back when a reload adds workers.
    was_ready: AtomicBool,
    /// A router that has served before need not wait for its files.
    awaits_files: bool,
}

impl Readiness {
    pub(super) fn new(arrival: Arrival) -> Self {
        Self { was_ready: false.into(), awaits_files: arrival == Arrival::Fresh }
    }

    /// Why the router should get no traffic, if there is a reason.
    pub(super) fn lack(&self, keeper: &Keeper) -> Option<&'static str> {
        let fleet = &keeper.fleet;
        match self.was_ready.load(Relaxed) {
            _ if fleet.stage() == Stage::Stopping => Some("draining\n"),
            _ if keeper.has_lost_store() => Some("the store has lost tenants\n"),
            false if self.awaits_files && !keeper.is_reconciled() => {
                Some("waiting for the config files\n")
            }
            false if !fleet.is_discovered() => Some("waiting for discovery\n"),
            false if !fleet.plan().is_probed() => Some("waiting for first probes\n"),
            _ => {
                self.was_ready.store(true, Relaxed);
                None
            }
        }
    }
}
