//! A pool at run time: the core's decisions, and how to reach each worker.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::{self, Seed};
use crate::telemetry::PoolMetrics;
use crate::tls::Connector;

pub struct Pool {
    pub config: Arc<config::Pool>,
    pub routing: iris_core::Pool,
    /// By worker number.
    pub endpoints: Vec<Endpoint>,
    pub metrics: PoolMetrics,
    pub(super) connector: Option<Connector>,
}

/// What the router knows of one worker beyond its slots and health.
#[derive(Default)]
pub struct Endpoint {
    pub attempts: AtomicU64,
    pub failures: AtomicU64,
    /// Asks its prober not to wait for the interval.
    pub probe_now: Notify,
    pub probed: AtomicBool,
    /// Traffic has had bytes from it since its last probe.
    pub heard_from: AtomicBool,
    /// Why it is out of service.
    pub problem: Mutex<Option<String>>,
    /// The last good answer for a worker that has a name.
    pub(super) resolved: Mutex<Vec<SocketAddr>>,
}

impl Pool {
    pub(super) fn new(
        config: &Arc<config::Pool>,
        seed: &Seed,
        connector: Option<Connector>,
        metrics: PoolMetrics,
    ) -> Self {
        Self {
            routing: iris_core::Pool::new(seed.expose(), &config.spec),
            endpoints: config.addresses.iter().map(|_| Endpoint::default()).collect(),
            config: config.clone(),
            metrics,
            connector,
        }
    }

    /// Traffic met a failure that a tenant could have provoked, so a probe must decide.
    pub fn doubt(&self, worker: usize) {
        self.endpoints[worker].failures.fetch_add(1, Relaxed);
        self.endpoints[worker].probe_now.notify_one();
    }
}
