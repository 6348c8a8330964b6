//! Periodic work on the store: baking, checking, rebuilding, and noting which tenants to preload.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{ChangeError, ConfigManager};
use crate::state::ServerState;
use crate::store::Run;
use crate::store::db::{self, Store};
use crate::sys;
use crate::telemetry::{EventKind, LogRateLimit, NewEvent};

const INTERVAL: Duration = Duration::from_millis(100);
const REBUILD_INTERVAL: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_secs(6 * 3600);
/// Between scans for a catalog whose filter is missing or full.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);
const RUN_INTERVAL: Duration = Duration::from_secs(1);
const WARM_INTERVAL: Duration = Duration::from_secs(30);
const WARM_TENANTS: usize = 1000;

pub struct StoreMaintenance {
    manager: Arc<ConfigManager>,
    last_check: Option<Instant>,
    last_rebuild: Option<Instant>,
    last_run_record: Option<Instant>,
    last_warm_list: Instant,
}

impl StoreMaintenance {
    /// Its thread ends when the manager is closed.
    pub fn start(manager: Arc<ConfigManager>) -> io::Result<()> {
        sys::spawn_low_priority("iris-store", move || {
            warm_up(&manager.server);
            let maintenance = Self {
                manager,
                last_check: None,
                last_rebuild: None,
                last_run_record: None,
                last_warm_list: Instant::now(),
            };
            maintenance.run();
        })
    }

    fn run(mut self) {
        let mut wait = Duration::ZERO;
        while self.manager.pause.wait(wait) {
            self.bake();
            self.advance_bisection();
            self.record_run();
            self.check_and_repair();
            self.save_warm_list();
            wait = INTERVAL;
        }
    }

    fn bake(&self) {
        let Some(mut write_state) =
            self.manager.write_state().ok().filter(|write_state| write_state.trial_began.is_none())
        else {
            return;
        };

        let bake = self.manager.server.snapshots.current().config.reload.bake;
        let done =
            write_state.baking.iter().take_while(|(_, since)| since.elapsed() >= bake).count();
        let Some(&(generation, _)) =
            done.checked_sub(1).and_then(|last| write_state.baking.get(last))
        else {
            return;
        };

        let marked = self.manager.commit(&mut write_state, None, |writer| {
            writer.head.good = writer.head.good.max(generation);
            writer.head.crashes = 0;
            Ok(())
        });
        write_state.baking.drain(..done);
        if self.manager.report_if_damaged(marked).is_err() {
            write_state.baking.push_front((generation, Instant::now()));
        }
    }

    fn advance_bisection(&self) {
        match self.manager.report_if_damaged(self.manager.end_trial_if_due()) {
            Ok(()) | Err(ChangeError::Busy(_)) => {}
            Err(error) => {
                tracing::error!(error = %error.explain(), "cannot end the search for a crash's cause")
            }
        }
    }

    /// After a crash, the next process learns from this how long this one ran.
    fn record_run(&mut self) {
        if is_due(self.last_run_record, RUN_INTERVAL) {
            self.manager.server.state_dir.note_run(&Run::now(self.manager.started));
            self.last_run_record = Some(Instant::now());
        }
    }

    fn check_and_repair(&mut self) {
        let manager = &self.manager;
        let catalog = &manager.server.catalog;
        let is_damaged = manager.health.lock().damage.is_some();
        if !is_damaged {
            let checked = manager
                .write_state()
                .and_then(|mut write_state| Ok(write_state.store.check_file()?));
            let _ = manager.report_if_damaged(checked);
        }

        let is_check_due = is_due(self.last_check, CHECK_INTERVAL);
        let is_scan_due =
            !is_damaged && catalog.needs_scan() && is_due(self.last_check, SCAN_INTERVAL);
        if is_check_due || is_scan_due {
            self.check_store(is_check_due);
            self.last_check = Some(Instant::now());
        }

        if let Some(damage) = catalog.take_damage().filter(|_| !is_damaged) {
            let text = format!("the store is damaged, and will be rebuilt: {damage}");
            manager.server.telemetry.emit(NewEvent::new(EventKind::StoreDamaged, text));
            manager.health.lock().damage = Some(damage);
        } else if is_damaged && is_due(self.last_rebuild, REBUILD_INTERVAL) {
            if let Err(error) = manager.rebuild() {
                tracing::error!(error = %error.explain(), "cannot rebuild the store");
            }
            self.last_rebuild = Some(Instant::now());
        }
    }

    /// The pages come first: their checksums are checked from the root down, so no bad one is followed.
    fn check_store(&self, with_pages: bool) {
        static FAILED: LogRateLimit = LogRateLimit::new();
        let pages = if with_pages {
            Store::verify_pages(self.manager.server.state_dir.path())
        } else {
            Ok(())
        };
        match pages.and_then(|()| self.manager.server.catalog.scan()) {
            Err(db::Error::Damaged(damage)) => self.manager.server.catalog.report_damage(damage),
            Err(error) if FAILED.allows() => tracing::warn!(%error, "cannot check the store"),
            _ => {}
        }
    }

    fn save_warm_list(&mut self) {
        if self.last_warm_list.elapsed() >= WARM_INTERVAL {
            save_warm_names(&self.manager.server);
            self.last_warm_list = Instant::now();
        }
    }
}

fn is_due(last: Option<Instant>, interval: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= interval)
}

/// Loads the tenants that were busiest in the last run.
pub fn warm_up(server: &ServerState) {
    server
        .state_dir
        .warm_names()
        .iter()
        .take(WARM_TENANTS)
        .for_each(|name| server.catalog.warm(name));
}

pub(super) fn save_warm_names(server: &ServerState) {
    let snapshot = server.snapshots.current();
    let mut listed: Vec<_> =
        snapshot.tenants.all().into_iter().filter(|tenant| tenant.is_listed()).collect();
    listed.sort_by_cached_key(|tenant| Reverse(tenant.usage.counts().requests));
    let names: Vec<_> =
        listed.iter().take(WARM_TENANTS).map(|tenant| tenant.name().clone()).collect();
    if !names.is_empty() {
        let _ = server.state_dir.set_warm_names(&names);
    }
}
