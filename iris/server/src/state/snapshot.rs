//! The settings and workers in force. A change makes a new snapshot, and a request keeps the one it
//! began with.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use iris_config::{self as config, Config, Invalid};
use iris_core::{PoolTenant, Tenant, TenantLimits, TenantTable};

use super::{Overlay, RuntimePool};
use crate::telemetry::Metrics;
use crate::tls::Credentials;

/// A config with the files that it names loaded.
pub struct Settings {
    pub config: Arc<Config>,
    pub credentials: Credentials,
    pub admin_token: Option<String>,
    pub(super) serial: u64,
}

/// A number that nothing else in this process has.
pub(super) fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Settings {
    pub fn load(config: Config) -> Result<Self, Invalid> {
        let admin_token = config::admin_token(config.admin.token_file.as_ref())?;
        let credentials = Credentials::load(&config)?;
        Ok(Self { config: Arc::new(config), credentials, admin_token, serial: serial() })
    }

    pub(super) fn blank() -> Self {
        let config = Arc::new(Config::blank());
        let credentials = Credentials::default();
        Self { config, credentials, admin_token: None, serial: serial() }
    }
}

pub struct Snapshot {
    pub config: Arc<Config>,
    pub settings: Arc<Settings>,
    /// In the order of `config.pools`.
    pub pools: Vec<RuntimePool>,
    /// How many share the workers, as configured or counted.
    pub routers: usize,
    pub(super) version: u64,
    /// The same table in every snapshot.
    pub tenants: Arc<TenantTable>,
}

impl Snapshot {
    /// It takes over the workers, tenants and verdicts of those pools of `earlier` that remain.
    pub fn new(
        settings: Arc<Settings>,
        overlay: &Overlay,
        earlier: Option<&Self>,
        metrics: &Metrics,
    ) -> Self {
        let tenants = earlier.map(|snapshot| snapshot.tenants.clone()).unwrap_or_default();
        let pool = |position: usize| {
            let name = &settings.config.pools[position].name;
            let earlier = earlier.and_then(|snapshot| snapshot.pool(name));
            RuntimePool::new(&settings, position, overlay, earlier, metrics.pool(name))
        };
        let pools = (0..settings.config.pools.len()).map(pool).collect();
        let routers = overlay.routers(&settings.config);
        Self {
            config: settings.config.clone(),
            pools,
            routers,
            version: serial(),
            tenants,
            settings,
        }
    }

    pub fn pool(&self, name: &str) -> Option<&RuntimePool> {
        self.config.find_pool(name).map(|position| &self.pools[position])
    }

    /// Finds a tenant, and keeps it active.
    pub fn tenant(&self, name: &str, is_listed: bool) -> Arc<Tenant> {
        self.tenants.get_or_insert(name, is_listed, self.config.limits.active_tenants.get())
    }

    /// A tenant's state in one pool. `limits` is `None` for a tenant that is not listed.
    pub fn place(&self, name: &str, limits: Option<TenantLimits>, pool: usize) -> Arc<PoolTenant> {
        let pool = &self.pools[pool];
        self.tenant(name, limits.is_some()).place(&pool.routing, pool.config.policy_for(limits))
    }

    /// Whether every worker has had its first probe.
    pub fn is_probed(&self) -> bool {
        let is_probed = |pool: &RuntimePool| {
            pool.routing.members().all(|worker| pool.endpoints[worker].probed.load(Relaxed))
        };
        self.pools.iter().all(is_probed)
    }
}
