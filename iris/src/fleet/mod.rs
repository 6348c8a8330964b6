//! The state of a running router, shared by its threads: pools, workers, tenants and seats.

mod dial;
mod news;
mod pool;
mod seats;
mod tenants;
mod upkeep;
mod verdicts;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use iris_core::Time;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub use dial::{DialError, Security};
pub use news::describe_withheld;
pub use pool::Pool;
pub use seats::{Seat, Seats};
pub use tenants::{Counts, Tenant, Tenants};
pub use verdicts::timestamp;

use crate::config::{Config, Identity};
use crate::store::StateDir;
use crate::telemetry::{AccessLog, Events, Metrics};
use crate::tls::Credentials;

pub struct Fleet {
    pub config: Config,
    pub credentials: Credentials,
    /// In the order of `config.pools`.
    pub pools: Vec<Pool>,
    pub tenants: Tenants,
    pub seats: Arc<Seats>,
    pub metrics: Metrics,
    pub events: Events,
    pub access_log: Option<AccessLog>,
    /// Asks for the pools' next tick at once: with a poison tenant, each millisecond can cost a worker.
    pub hurry: Notify,
    state_dir: Mutex<StateDir>,
    unsaved: Notify,
    started: (Instant, Time),
    draining: AtomicBool,
}

impl Fleet {
    pub fn new(
        config: Config,
        credentials: Credentials,
        state_dir: StateDir,
        seats: Seats,
        metrics: Metrics,
        access_log: Option<AccessLog>,
    ) -> Self {
        let pools = (config.pools.iter().zip(&credentials.connectors)).map(|(pool, connector)| {
            Pool::new(pool, &config.seed, connector.clone(), metrics.pool(&pool.name))
        });
        Self {
            pools: pools.collect(),
            tenants: Tenants::new(config.pools.len(), config.limits.active_tenants.get()),
            seats: Arc::new(seats),
            config,
            credentials,
            metrics,
            events: Events::default(),
            access_log,
            hurry: Notify::new(),
            state_dir: Mutex::new(state_dir),
            unsaved: Notify::new(),
            started: (Instant::now(), verdicts::on_core_clock(SystemTime::now())),
            draining: AtomicBool::new(false),
        }
    }

    /// The time on the core's clock, which is the wall clock's at the start and monotonic since.
    pub fn now(&self) -> Time {
        self.time(Instant::now())
    }

    pub fn time(&self, instant: Instant) -> Time {
        self.started.1 + (instant - self.started.0)
    }

    /// A tenant's state in its own pool, or else in `default_pool`.
    pub fn tenant(&self, identity: &Identity<'_>, default_pool: usize) -> Arc<Tenant> {
        self.place(
            identity,
            identity.listed().and_then(|tenant| tenant.pool).unwrap_or(default_pool),
        )
    }

    pub fn tenant_in(&self, name: &str, pool: usize) -> Arc<Tenant> {
        self.place(&self.config.directory.by_name(name.into()), pool)
    }

    pub fn start_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    fn place(&self, identity: &Identity<'_>, position: usize) -> Arc<Tenant> {
        self.tenants.get_or_place(identity, position, || {
            let (pool, listed) = (&self.pools[position], identity.listed());
            let seats = listed.and_then(|tenant| tenant.max_connections);
            let routing = pool.routing.tenant(identity.name(), pool.config.policy_for(listed));
            (routing, seats.unwrap_or(self.seats.per_tenant))
        })
    }
}
