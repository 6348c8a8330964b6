//! The snapshot in force, and all that replaces it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use iris_config::provider::Member;
use iris_core::Health;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Overlay, Settings, Snapshot};
use crate::store::verdicts::WorkerName;
use crate::telemetry::Telemetry;

pub struct Snapshots {
    current: watch::Sender<Arc<Snapshot>>,
    /// That of `current`, so that a request can tell at no cost whether its thread has the latest.
    version: AtomicU64,
    /// Held while the snapshot is replaced, and while its pools are given a command.
    overlay: Mutex<Overlay>,
    /// Each pool looks up its series once, when it is made.
    telemetry: Arc<Telemetry>,
}

impl Snapshots {
    /// The first snapshot has no listeners and no pools.
    pub(super) fn new(telemetry: Arc<Telemetry>) -> Self {
        let overlay = Overlay::default();
        let blank = Snapshot::new(Settings::blank().into(), &overlay, None, &telemetry.metrics);
        Self {
            version: blank.version.into(),
            current: watch::Sender::new(Arc::new(blank)),
            overlay: Mutex::new(overlay),
            telemetry,
        }
    }

    pub fn current(&self) -> Arc<Snapshot> {
        self.current.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.current.subscribe()
    }

    pub fn is_current(&self, snapshot: &Snapshot) -> bool {
        snapshot.version == self.version.load(Acquire)
    }

    /// For quarantines, releases and drains, which must not go to a snapshot that is being replaced.
    /// `work` must be quick.
    pub fn with_locked<T>(&self, work: impl FnOnce(&Snapshot) -> T) -> T {
        let _guard = self.overlay.lock();
        work(&self.current())
    }

    pub(super) fn set_settings(&self, settings: Settings) {
        self.publish(&mut self.overlay.lock(), Arc::new(settings));
    }

    /// A worker that discovery has not found yet is drained when it appears.
    pub(super) fn restore_drains(&self, mut drained: Vec<WorkerName>) {
        let overlay = &mut *self.overlay.lock();
        let snapshot = self.current();
        drained.retain(|name| !snapshot.drain(name));
        overlay.awaited_drains = drained;
    }

    /// These join the layers that the config lists for the pool, now and after reloads.
    pub fn set_members(&self, pool: &str, members: Vec<Member>) {
        let overlay = &mut *self.overlay.lock();
        let known = overlay.members.entry(pool.to_owned()).or_default();
        if *known != members {
            *known = members;
            self.publish(overlay, self.current().settings.clone());
        }
    }

    /// For a pool that no longer has discovery.
    pub fn forget_members(&self, pool: &str) {
        self.overlay.lock().members.remove(pool);
    }

    /// Whether every pool with discovery has had a first or saved set.
    pub fn is_discovered(&self) -> bool {
        let overlay = self.overlay.lock();
        let snapshot = self.current();
        let mut pools = snapshot.config.pools.iter().filter(|pool| pool.discovery.is_some());
        pools.all(|pool| overlay.members.contains_key(&pool.name))
    }

    /// Whether a member is down, and not because an operator has drained it to stop it.
    pub fn has_lost(&self, pool: &str, member: &Member) -> bool {
        let name = WorkerName {
            pool: pool.to_owned(),
            layer: member.layer.clone(),
            id: member.id.clone(),
        };
        let snapshot = self.current();
        snapshot
            .worker(&name)
            .is_some_and(|worker| worker.health() == Health::Down && !worker.is_drained())
    }

    /// Applies while the config does not set `routers`.
    pub fn set_routers(&self, count: Option<usize>) {
        let overlay = &mut *self.overlay.lock();
        if std::mem::replace(&mut overlay.routers, count) != count {
            self.publish(overlay, self.current().settings.clone());
        }
    }

    fn publish(&self, overlay: &mut Overlay, settings: Arc<Settings>) {
        let old = self.current();
        let new = Arc::new(Snapshot::new(settings, overlay, Some(&old), &self.telemetry.metrics));
        overlay.carry_drains(&old, &new);

        self.current.send_replace(new.clone());
        self.version.store(new.version, Release);
    }
}
