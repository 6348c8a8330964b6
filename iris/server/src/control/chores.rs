//! What the keeper does unasked: watching files, baking, checking the store, and keeping tenants warm.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::stamp::Stamp;
use super::{ChangeError, ConfigManager};
use crate::store::Run;
use crate::store::db::{self, Store};
use crate::sys;
use crate::telemetry::{EventKind, LogRateLimit, NewEvent};

const TICK: Duration = Duration::from_millis(100);
const WATCH_INTERVAL: Duration = Duration::from_millis(400);
/// Looking at the files takes no more than one part in this many of a core.
const WATCH_SHARE: u32 = 50;
const MAX_WATCH_INTERVAL: Duration = Duration::from_secs(10);
const MAX_UNREST: Duration = Duration::from_secs(5);
const REBUILD_INTERVAL: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_secs(6 * 3600);
const RUN_INTERVAL: Duration = Duration::from_secs(1);
const WARM_INTERVAL: Duration = Duration::from_secs(30);
const WARM_TENANTS: usize = 1000;

impl ConfigManager {
    pub fn start_chores(self: &Arc<Self>) -> io::Result<()> {
        let watcher = self.clone();
        let janitor = self.clone();
        sys::spawn_humbly("iris-watch", move || watcher.watch())?;
        sys::spawn_humbly("iris-chores", move || janitor.tend())
    }

    /// Loads the tenants that were busiest in the last run.
    pub fn warm_up(&self) {
        self.server
            .state_dir
            .warm_names()
            .iter()
            .take(WARM_TENANTS)
            .for_each(|name| self.server.catalog.warm(name));
    }

    pub(super) fn save_warm_names(&self) {
        let snapshot = self.server.snapshots.current();
        let mut listed: Vec<_> =
            snapshot.tenants.all().into_iter().filter(|tenant| tenant.is_listed()).collect();
        listed.sort_by_cached_key(|tenant| Reverse(tenant.usage.counts().requests));
        let names: Vec<_> =
            listed.iter().take(WARM_TENANTS).map(|tenant| tenant.name().clone()).collect();
        if !names.is_empty() {
            let _ = self.server.state_dir.set_warm_names(&names);
        }
    }

    /// Whether to go on. It does not return while changes are paused.
    fn rest(&self, span: Duration) -> bool {
        sleep(span);
        while self.is_paused.load(Relaxed) && !self.is_closed.load(Relaxed) {
            sleep(TICK / 10);
        }
        !self.is_closed.load(Relaxed)
    }

    fn watch(&self) {
        let mut wait = Duration::ZERO;
        let mut last_look = Vec::new();
        let mut due = (!self.is_reconciled()).then(Instant::now);
        while self.rest(wait) {
            let retry = self.watched.lock().retry;
            if due.into_iter().chain(retry).any(|due| due <= Instant::now()) {
                due = None;
                // What comes of it is logged there.
                let _ = self.reconcile(false);
            }
            let began = Instant::now();
            let is_watching = self.server.snapshots.current().config.reload.watch;
            let look = || self.watched.lock().stamps.iter().filter_map(Stamp::changed).collect();
            let changed: Vec<_> = if is_watching { look() } else { Vec::new() };
            wait = match changed.is_empty() {
                true => (began.elapsed() * WATCH_SHARE).clamp(WATCH_INTERVAL, MAX_WATCH_INTERVAL),
                false => TICK,
            };
            // A file that is being written looks different each time. Files that never all rest
            // are read all the same, in the end.
            if !changed.is_empty() {
                let at =
                    Instant::now() + if changed == last_look { Duration::ZERO } else { MAX_UNREST };
                due = Some(due.map_or(at, |due| due.min(at)));
            }
            last_look = changed;
        }
    }

    fn tend(&self) {
        self.warm_up();
        let mut checked = None::<Instant>;
        let mut rebuilt = None::<Instant>;
        let mut warmed = Instant::now();
        let mut noted = None;
        let is_due =
            |last: Option<Instant>, interval| last.is_none_or(|last| last.elapsed() >= interval);
        while self.rest(if checked.is_some() { TICK } else { Duration::ZERO }) {
            self.bake();
            match self.noting_damage(self.end_trial_if_due()) {
                Ok(()) | Err(ChangeError::Busy(_)) => {}
                Err(refusal) => {
                    tracing::error!(error = %refusal.explain(), "cannot end the search for a crash's cause")
                }
            }
            if is_due(noted, RUN_INTERVAL) {
                self.server.state_dir.note_run(&Run::now(self.started));
                noted = Some(Instant::now());
            }
            let is_damaged = self.findings.lock().damage.is_some();
            if !is_damaged {
                let _ = self.noting_damage(
                    self.write_state()
                        .and_then(|mut write_state| Ok(write_state.store.check_file()?)),
                );
            }
            if is_due(checked, CHECK_INTERVAL)
                || (!is_damaged && self.server.catalog.needs_scan() && is_due(checked, TICK * 10))
            {
                self.check_store(is_due(checked, CHECK_INTERVAL));
                checked = Some(Instant::now());
            }
            if let Some(damage) = self.server.catalog.take_damage().filter(|_| !is_damaged) {
                let text = format!("the store is damaged, and will be rebuilt: {damage}");
                self.server.telemetry.emit(NewEvent::new(EventKind::StoreDamaged, text));
                self.findings.lock().damage = Some(damage);
            } else if is_damaged && is_due(rebuilt, REBUILD_INTERVAL) {
                if let Err(refusal) = self.rebuild() {
                    tracing::error!(error = %refusal.explain(), "cannot rebuild the store");
                }
                rebuilt = Some(Instant::now());
            }
            if warmed.elapsed() >= WARM_INTERVAL {
                self.save_warm_names();
                warmed = Instant::now();
            }
        }
    }

    /// The pages come first: their checksums are checked from the root down, so no bad one is followed.
    fn check_store(&self, with_pages: bool) {
        static FAILED: LogRateLimit = LogRateLimit::new();
        let pages =
            if with_pages { Store::verify_pages(self.server.state_dir.path()) } else { Ok(()) };
        match pages.and_then(|()| self.server.catalog.scan()) {
            Err(db::Error::Damaged(damage)) => self.server.catalog.report_damage(damage),
            Err(error) if FAILED.allows() => tracing::warn!(%error, "cannot check the store"),
            _ => {}
        }
    }

    fn bake(&self) {
        let Some(mut write_state) =
            self.write_state().ok().filter(|write_state| write_state.trial_began.is_none())
        else {
            return;
        };
        let bake = self.server.snapshots.current().config.reload.bake;
        let done =
            write_state.baking.iter().take_while(|(_, since)| since.elapsed() >= bake).count();
        let Some(&(generation, _)) =
            done.checked_sub(1).and_then(|last| write_state.baking.get(last))
        else {
            return;
        };
        let marked = self.commit(&mut write_state, None, |writer| {
            writer.head.good = writer.head.good.max(generation);
            writer.head.crashes = 0;
            Ok(())
        });
        write_state.baking.drain(..done);
        if self.noting_damage(marked).is_err() {
            write_state.baking.push_front((generation, Instant::now()));
        }
    }
}
