//! The state of a running router, shared by its threads: its plan, its tenants and its seats.

mod background;
mod catalog;
mod connections;
mod dial;
mod events;
mod identifier;
mod members;
mod pool;
mod saver;
mod sharing;
mod snapshot;
mod verdicts;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::SystemTime;

pub use catalog::{Catalog, Direct, Loaded, LoadedTenant, Lookup, Miss, OwnedKey};
pub use connections::{ConnectionLimiter, ConnectionPermit};
pub use dial::{DialError, Opener, Security};
pub use events::describe_withheld;
pub use identifier::{Identifier, Identity, Incoming};
use iris_config::provider::QuarantineUpdate;
use iris_config::time::on_core_clock;
use iris_core::Time;
pub use members::Overlay;
use parking_lot::Mutex;
pub use pool::{Endpoint, Eviction, Pool};
pub use saver::Saver;
pub use snapshot::{Settings, Snapshot};
use tokio::sync::{Notify, broadcast, mpsc, watch};
use tokio::time::Instant;

use crate::store::StateDir;
use crate::store::db::{Touched, View};
use crate::telemetry::{AccessLog, Events, Metrics};

const PENDING_EVICTIONS: usize = 256;

pub struct ServerState {
    pub catalog: Arc<Catalog>,
    pub permits: Arc<ConnectionLimiter>,
    pub metrics: Metrics,
    pub events: Events,
    pub access_log: AccessLog,
    pub state_dir: StateDir,
    /// Only an embedding program has one.
    pub identifier: Option<Identifier>,
    /// Asks for the pools' next tick at once: with a poison tenant, each millisecond can cost a worker.
    pub tick_now: Notify,
    pub evictions: broadcast::Sender<Eviction>,
    snapshot: watch::Sender<Arc<Snapshot>>,
    /// That of the plan, so that a request can tell at no cost whether its thread has the latest.
    version: AtomicU64,
    /// Held while the plan is replaced, and while an order is given to its pools.
    overlay: Mutex<Overlay>,
    /// Whether this process is the one that saves verdicts. Held while it does.
    saves: Mutex<bool>,
    unsaved: Notify,
    /// Leads to the other routers, if quarantines are shared.
    updates: Mutex<Option<mpsc::Sender<QuarantineUpdate>>>,
    started: (Instant, Time),
    stage: watch::Sender<Stage>,
    draining: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Serving,
    /// Another process serves on the same sockets, and this one finishes what it has.
    Succeeded,
    Stopping,
}

impl ServerState {
    /// It has no listeners and no pools until settings are published.
    pub fn new(
        view: View,
        state_dir: StateDir,
        permits: ConnectionLimiter,
        metrics: Metrics,
        identifier: Option<Identifier>,
    ) -> Self {
        let snapshot = Snapshot::new(Settings::blank().into(), &Overlay::default(), None, &metrics);
        Self {
            catalog: Catalog::new(view, snapshot.config.clone(), metrics.tenant_loads.clone()),
            permits: Arc::new(permits),
            metrics,
            events: Events::default(),
            access_log: AccessLog::default(),
            state_dir,
            identifier,
            tick_now: Notify::new(),
            evictions: broadcast::Sender::new(PENDING_EVICTIONS),
            version: snapshot.version.into(),
            snapshot: watch::Sender::new(Arc::new(snapshot)),
            overlay: Mutex::default(),
            saves: Mutex::new(true),
            unsaved: Notify::new(),
            updates: Mutex::default(),
            started: (Instant::now(), on_core_clock(SystemTime::now())),
            stage: watch::Sender::new(Stage::Serving),
            draining: AtomicBool::new(false),
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshot.subscribe()
    }

    pub fn is_current(&self, snapshot: &Snapshot) -> bool {
        snapshot.version == self.version.load(Acquire)
    }

    /// For quarantines, releases and drains, which must not go to a plan that is being replaced.
    /// It must be quick.
    pub fn with_snapshot_locked<T>(&self, give: impl FnOnce(&Snapshot) -> T) -> T {
        let _steady = self.overlay.lock();
        give(&self.snapshot())
    }

    /// Puts a commit in force. No tenant of it is loaded before its settings apply.
    /// `touched` is `None` if anything may have changed.
    pub fn publish(&self, view: View, touched: Option<&Touched>, settings: Option<Settings>) {
        let config = settings.as_ref().map(|settings| settings.config.clone());
        self.catalog.publish(view, touched, config, || {
            if let Some(settings) = settings {
                self.permits.configure(&settings.config);
                self.publish_snapshot(&mut self.overlay.lock(), Arc::new(settings));
            }
        });
    }

    /// The time on the core's clock, which is the wall clock's at the start and monotonic since.
    pub fn now(&self) -> Time {
        self.time(crate::net::now())
    }

    pub fn time(&self, instant: Instant) -> Time {
        self.started.1 + (instant - self.started.0)
    }

    pub fn started(&self) -> Time {
        self.started.1
    }

    pub fn stage(&self) -> Stage {
        *self.stage.borrow()
    }

    pub fn start_draining(&self, stage: Stage) {
        self.draining.store(true, Relaxed);
        self.stage.send_replace(stage);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub async fn reaches(&self, is_it: impl Fn(Stage) -> bool) {
        let _ = self.stage.subscribe().wait_for(|&stage| is_it(stage)).await;
    }

    fn publish_snapshot(&self, overlay: &mut Overlay, settings: Arc<Settings>) {
        let old = self.snapshot();
        let snapshot = Arc::new(Snapshot::new(settings, overlay, Some(&old), &self.metrics));
        overlay.carry_drains(&old, &snapshot);
        self.snapshot.send_replace(snapshot.clone());
        self.version.store(snapshot.version, Release);
    }
}
