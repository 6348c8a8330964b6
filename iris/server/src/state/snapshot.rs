//! The settings and workers in force. A change makes a new plan, and a request keeps the one it began with.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use iris_config::{self as config, Config, Invalid, TenantLimits};

use super::usage::TenantTotals;
use super::{LoadedTenant, Overlay, Pool, Tenant};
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
        let (config, credentials) = (Arc::new(Config::blank()), Credentials::default());
        Self { config, credentials, admin_token: None, serial: serial() }
    }
}

pub struct Snapshot {
    pub config: Arc<Config>,
    pub settings: Arc<Settings>,
    /// In the order of `config.pools`.
    pub pools: Vec<Pool>,
    /// How many share the workers, as configured or counted.
    pub routers: usize,
    pub(super) version: u64,
    pub(super) totals: Arc<TenantTotals>,
}

impl Snapshot {
    /// It takes over the workers, tenants and verdicts of those pools of `earlier` that remain.
    pub fn new(
        settings: Arc<Settings>,
        overlay: &Overlay,
        earlier: Option<&Self>,
        metrics: &Metrics,
    ) -> Self {
        let totals = earlier.map(|snapshot| snapshot.totals.clone()).unwrap_or_default();
        let pool = |position: usize| {
            let name = &settings.config.pools[position].name;
            let earlier = earlier.and_then(|snapshot| snapshot.pool(name));
            Pool::new(&settings, position, overlay, earlier, &totals, metrics.pool(name))
        };
        let pools = (0..settings.config.pools.len()).map(pool).collect();
        let routers = overlay.routers(&settings.config);
        Self {
            config: settings.config.clone(),
            pools,
            routers,
            version: serial(),
            totals,
            settings,
        }
    }

    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.config.find_pool(name).map(|position| &self.pools[position])
    }

    /// A tenant's state in a pool. `limits` is `None` for one that is not listed.
    pub fn tenant(&self, name: &str, limits: Option<TenantLimits>, pool: usize) -> Arc<Tenant> {
        let is_kept =
            || limits.is_some() || self.active_tenants() < self.config.limits.active_tenants.get();
        let pool = &self.pools[pool];
        pool.tenants.get_or_place(name, limits, pool, is_kept)
    }

    /// The same for a listed tenant, and quicker.
    pub fn listed_tenant(&self, entry: &LoadedTenant, pool: usize) -> Arc<Tenant> {
        let look_up = || self.tenant(&entry.listed.name, Some(entry.listed.limits), pool);
        entry.shortcut.follow(&self.pools[pool], look_up)
    }

    /// Whether every worker has had its first probe.
    pub fn is_probed(&self) -> bool {
        let is_probed = |pool: &Pool| {
            pool.routing.members().all(|worker| pool.endpoints[worker].probed.load(Relaxed))
        };
        self.pools.iter().all(is_probed)
    }

    pub fn active_tenants(&self) -> usize {
        self.totals.active()
    }

    /// Each with the position of its pool.
    pub fn all_tenants(&self) -> impl Iterator<Item = (usize, Arc<Tenant>)> {
        let pools = self.pools.iter().enumerate();
        pools
            .flat_map(|(position, pool)| pool.tenants.all().into_iter().map(move |t| (position, t)))
    }

    /// What forgotten tenants had counted and not reported.
    pub fn take_departed(&self) -> super::Counts {
        self.totals.take_departed()
    }
}
