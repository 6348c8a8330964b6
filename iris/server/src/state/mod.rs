//! The state of a running router, shared by its threads.

mod catalog;
mod clock;
mod connections;
mod dial;
mod events;
mod evidence;
mod history;
mod identifier;
mod incidents;
mod lifecycle;
mod overlay;
mod pool;
mod quarantines;
mod saver;
mod snapshot;
mod snapshots;
mod spool;
mod sweep;
mod tick;

use std::sync::Arc;

pub use catalog::{Catalog, Direct, Loaded, LoadedTenant, Lookup, Miss, OwnedKey};
pub use clock::Clock;
pub use connections::{ConnectionLimiter, ConnectionPermit};
pub use dial::{DialError, Opener, Security};
pub use events::{describe_withheld, worker_event};
pub use identifier::{Identifier, Identity, Incoming};
use iris_core::{Health, Probe};
pub use lifecycle::{Lifecycle, LifecycleStage};
pub use overlay::Overlay;
pub use pool::{Endpoint, Eviction, RuntimePool};
pub use quarantines::Quarantines;
pub use saver::{FileOwnership, Saver};
pub use snapshot::{Settings, Snapshot};
pub use snapshots::Snapshots;
pub use spool::{Spool, SpoolFile, TENANT_DIVISOR};
pub use sweep::sweep_memory;
pub use tick::{TickThread, Ticker, tick};
use tokio::sync::broadcast;

use crate::store::StateDir;
use crate::store::db::{Touched, View};
use crate::telemetry::{EventKind, Metrics, Telemetry};

const PENDING_EVICTIONS: usize = 256;

/// Holds the parts. Code that needs only one or two of them takes those.
pub struct ServerState {
    pub clock: Clock,
    pub snapshots: Arc<Snapshots>,
    pub catalog: Arc<Catalog>,
    pub permits: Arc<ConnectionLimiter>,
    pub quarantines: Arc<Quarantines>,
    pub spool: Arc<Spool>,
    pub lifecycle: Lifecycle,
    pub telemetry: Arc<Telemetry>,
    pub ticker: Ticker,
    pub state_dir: Arc<StateDir>,
    pub file_ownership: Arc<FileOwnership>,
    /// Only an embedding program has one.
    pub identifier: Option<Identifier>,
    pub evictions: broadcast::Sender<Eviction>,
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
        let clock = Clock::start();
        let state_dir = Arc::new(state_dir);
        let telemetry = Arc::new(Telemetry::new(metrics));
        let snapshots = Arc::new(Snapshots::new(telemetry.clone()));
        let loads = telemetry.metrics.tenant_loads.clone();
        let catalog = Catalog::new(view, snapshots.current().config.clone(), loads);
        let file_ownership = Arc::new(FileOwnership::new());
        let quarantines = Quarantines::new(
            clock,
            snapshots.clone(),
            catalog.clone(),
            telemetry.clone(),
            state_dir.clone(),
            file_ownership.clone(),
        );

        Self {
            clock,
            snapshots,
            catalog,
            permits: Arc::new(permits),
            quarantines: Arc::new(quarantines),
            spool: Arc::new(Spool::new(state_dir.path().to_owned())),
            lifecycle: Lifecycle::new(),
            telemetry,
            ticker: Ticker::default(),
            state_dir,
            file_ownership,
            identifier,
            evictions: broadcast::Sender::new(PENDING_EVICTIONS),
        }
    }

    /// Puts a commit in force. No tenant of it is loaded before its settings apply.
    /// `touched` is `None` if anything may have changed.
    pub fn publish(&self, view: View, touched: Option<&Touched>, settings: Option<Settings>) {
        let config = settings.as_ref().map(|settings| settings.config.clone());
        self.catalog.publish(view, touched, config, || {
            if let Some(settings) = settings {
                self.permits.configure(&settings.config);
                self.snapshots.set_settings(settings);
            }
        });
    }

    /// Takes in a probe's result, or a refused connection. `cause` explains a failure.
    pub fn record_probe(&self, pool: &RuntimePool, worker: usize, probe: Probe, cause: &str) {
        let Some(health) = pool.routing.record_probe(worker, probe, self.clock.now()) else {
            return;
        };
        let problem = (health == Health::Down).then(|| cause.to_owned());
        let earlier_problem =
            std::mem::replace(&mut *pool.endpoints[worker].problem.lock(), problem);

        let name = pool.worker_name(worker);
        if health == Health::Down {
            let event = worker_event(EventKind::WorkerDown, &name, &format!("is down: {cause}"));
            self.telemetry.emit(event.cause(cause));
            if probe == Probe::Unreachable {
                pool.endpoints[worker].became_unreachable.notify_waiters();
            }
        } else if earlier_problem.is_some() {
            self.telemetry.emit(worker_event(EventKind::WorkerUp, &name, "is back"));
        }

        // Last, so that the events of the tick that it wakes come after this one.
        self.ticker.tick_now();
    }
}
