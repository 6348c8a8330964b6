//! The state of a running router, shared by its threads: pools, workers, tenants and seats.

mod dial;
mod pool;
mod seats;
mod tenants;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use iris_core::Time;
use tokio::time::Instant;

pub use dial::{DialError, Security};
pub use pool::Pool;
pub use seats::{Seat, Seats};
pub use tenants::{Counts, Tenant, Tenants};

use crate::config::{Config, Identity};
use crate::sys;
use crate::telemetry::{AccessLog, Metrics};
use crate::tls::Credentials;

/// A tenant's state is forgotten after one to two of these without traffic.
const TENANT_SWEEP: Duration = Duration::from_secs(30);
const MEMORY_SWEEP: Duration = Duration::from_secs(1);

pub struct Fleet {
    pub config: Config,
    pub credentials: Credentials,
    /// In the order of `config.pools`.
    pub pools: Vec<Pool>,
    pub tenants: Tenants,
    pub seats: Arc<Seats>,
    pub metrics: Metrics,
    pub access_log: Option<AccessLog>,
    started: Instant,
    draining: AtomicBool,
}

impl Fleet {
    pub fn new(
        config: Config,
        credentials: Credentials,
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
            access_log,
            started: Instant::now(),
            draining: AtomicBool::new(false),
        }
    }

    /// An instant on the core's clock.
    pub fn time(&self, instant: Instant) -> Time {
        Time::ZERO + (instant - self.started)
    }

    pub fn now(&self) -> Time {
        self.time(Instant::now())
    }

    /// A tenant's state in its own pool, or else in `default_pool`.
    pub fn tenant(&self, identity: &Identity<'_>, default_pool: usize) -> Arc<Tenant> {
        let listed = identity.listed();
        let pool = listed.and_then(|tenant| tenant.pool).unwrap_or(default_pool);
        self.tenants.get_or_place(identity, pool, || {
            let shard_size = self.pools[pool].config.shard_size_for(listed);
            let seats = listed.and_then(|tenant| tenant.max_connections);
            let routing = self.pools[pool].routing.tenant(identity.name(), shard_size);
            (routing, seats.unwrap_or(self.seats.per_tenant))
        })
    }

    pub fn start_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    /// Lets go of what clients made the router hold and no longer use. Never returns.
    pub async fn tidy(self: Arc<Self>) {
        let (mut peak, mut swept) = (0, Instant::now());
        loop {
            tokio::time::sleep(MEMORY_SWEEP).await;
            if swept.elapsed() >= TENANT_SWEEP {
                self.tenants.forget_idle();
                swept = Instant::now();
            }
            // Trimming locks the heap, so it waits until load has fallen by a good part.
            let held = self.seats.taken() + self.tenants.len();
            peak = held.max(peak);
            if held + peak / 4 + 64 < peak {
                sys::release_free_memory();
                peak = held;
            }
        }
    }
}
