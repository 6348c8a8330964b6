//! `/ready`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::control::{Arrival, ConfigManager};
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
    pub(super) fn lack(&self, manager: &ConfigManager) -> Option<&'static str> {
        let server = &manager.server;
        match self.was_ready.load(Relaxed) {
            _ if server.lifecycle.stage() == Stage::Stopping => Some("draining\n"),
            _ if manager.has_lost_store() => Some("the store has lost tenants\n"),
            false if self.awaits_files && !manager.is_reconciled() => {
                Some("waiting for the config files\n")
            }
            false if !server.snapshots.is_discovered() => Some("waiting for discovery\n"),
            false if !server.snapshots.current().is_probed() => Some("waiting for first probes\n"),
            _ => {
                self.was_ready.store(true, Relaxed);
                None
            }
        }
    }
}
