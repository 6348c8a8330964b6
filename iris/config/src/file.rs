//! The top level of the file, and the checks that span its tables.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use iris_policy::RouteTable;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value;

use super::admin::AdminSyntax;
use super::diagnostic::Checker;
use super::events::EventsSyntax;
use super::listener::{self, ListenerSyntax};
use super::pool::PoolSyntax;
use super::rules::{self, RuleSyntax};
use super::spanned::Spanned;
use super::tenancy::TenancySyntax;
use super::tenant::TenantSyntax;
use super::values::Count;
use super::{Address, Config, Kubernetes, Limits, Log, PoolConfig, Reload, Seed, Timeouts};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "IRIS config", extend("required" = ["listeners", "pools"]))]
pub(super) struct FileSyntax {
    /// The secret behind placement, the same on every router. Required with `tenancy` or `tenants`.
    /// IRIS_SEED overrides it.
    #[schemars(with = "String", length(min = 1))]
    seed: Option<Spanned<Value>>,
    /// The folder for the store. By default STATE_DIRECTORY, else one for this file in the user's
    /// state folder.
    state_dir: Option<PathBuf>,
    /// Serving threads. By default one for each usable core.
    // Only checked here: `Preamble` reads it, before the rest of the file is tasted.
    threads: Option<Count<1, 1024>>,
    /// Makes the router a sidecar, which prefers this layer. IRIS_LOCAL_LAYER overrides it.
    local_layer: Option<Spanned<String>>,
    /// How many routers share the workers' capacity. By default 1, or as `kubernetes.service`
    /// counts them.
    routers: Option<Count<1, 100_000>>,
    /// Counts the routers and shares their quarantines.
    kubernetes: Kubernetes,
    /// How changes take effect.
    reload: Reload,
    /// The admin server.
    admin: AdminSyntax,
    /// The router's log and the access log.
    log: Log,
    /// Caps on what clients can make the router hold.
    limits: Limits,
    /// Waits for clients.
    timeouts: Timeouts,
    /// Where events are sent.
    events: EventsSyntax,
    /// Requests to block or log, for all tenants.
    rules: Vec<RuleSyntax>,
    /// Where clients connect.
    listeners: Vec<ListenerSyntax>,
    /// How a request's tenant is found.
    tenancy: Option<TenancySyntax>,
    /// Listed tenants, by name.
    // Emptied beforehand: each tenant is read by itself.
    #[schemars(with = "BTreeMap<String, TenantSyntax>")]
    tenants: Option<toml::Table>,
    /// Sets of workers that run one service, by name.
    pools: BTreeMap<Spanned<String>, PoolSyntax>,
}

impl FileSyntax {
    pub(super) fn check(mut self, env_seed: Option<String>, checker: &mut Checker<'_>) -> Config {
        let is_set_up = self.tenancy.is_some() || self.tenants.is_some();
        let seed = Seed::check(self.seed.as_ref(), env_seed, is_set_up, checker);
        if self.pools.is_empty() {
            let help = "add [pools.web.layers] with host-a = [\"10.0.0.1:8001-8008\"]";
            checker.error(0..0, "there is no pool", help);
        }
        let names: Vec<_> = self.pools.keys().map(|name| name.get_ref().clone()).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let check_pool =
            |(name, pool): (_, PoolSyntax)| Arc::new(pool.check(&name, &names, checker));
        let pools: Vec<_> = self.pools.into_iter().map(check_pool).collect();
        let local_layer = check_local_layer(self.local_layer, &pools, checker);
        let header_at = self.tenancy.as_ref().and_then(|t| t.header.as_ref()).map(Spanned::span);
        let tenancy = self.tenancy.unwrap_or_default().check(is_set_up, checker);
        let listeners = listener::check(self.listeners, &names, &tenancy, checker);
        if let Some(at) = header_at
            && listeners.iter().all(|listener| listener.trusted_proxies.is_empty())
        {
            let cause = "this header is believed only from trusted proxies, and there are none";
            checker.warn(at, cause, "set trusted_proxies on the listener");
        }
        let admin = self.admin.check(checker);
        if listeners.iter().any(|listener| listener.key == admin.key()) {
            checker.error(
                0..0,
                format!("a listener has the admin address, {}", admin.address),
                "give one of them another port",
            );
        }
        if let Some(path) = self.log.access.as_mut().filter(|path| *path != Log::STDOUT) {
            *path = checker.folder().join(&path);
        }
        let redirects = listeners.iter().map(|listener| listener.redirect_to_https);
        let routes = RouteTable::new(redirects, pools.len());
        Config {
            seed,
            state_dir: self.state_dir.map(|path| checker.folder().join(path)),
            admin,
            log: self.log,
            limits: self.limits,
            timeouts: self.timeouts,
            listeners,
            tenancy,
            pools,
            local_layer,
            routers: self.routers.map(Count::get),
            kubernetes: self.kubernetes,
            reload: self.reload,
            rules: rules::check(&self.rules, checker),
            routes,
            webhook: self.events.webhook,
            warnings: Vec::new(),
        }
    }
}

fn check_local_layer(
    written: Option<Spanned<String>>,
    pools: &[Arc<PoolConfig>],
    checker: &mut Checker<'_>,
) -> Option<String> {
    let at = written.as_ref().map_or(0..0, Spanned::span);
    let from_env = std::env::var("IRIS_LOCAL_LAYER").ok().filter(|name| !name.is_empty());
    let local = from_env.or(written.map(Spanned::into_inner))?;
    let names = pools.iter().flat_map(|pool| &pool.spec.layers).map(|layer| layer.name.as_str());
    let are_all_listed = pools.iter().all(|pool| pool.discovery.is_none());
    if are_all_listed && names.clone().all(|name| name != local) {
        let cause = format!("local_layer is {local:?}, but no pool has that layer");
        checker.warn(at.clone(), cause, &super::diagnostic::suggest(&local, names));
    }
    for pool in pools {
        let layers =
            pool.spec.layers.iter().flat_map(|layer| layer.workers.iter().map(|_| &layer.name));
        let is_far_socket = |(layer, address): &(&String, &Address)| {
            **layer != local && matches!(address, Address::Unix { .. })
        };
        if let Some((layer, address)) = layers.zip(&pool.addresses).find(is_far_socket) {
            let cause = format!(
                "{address} is in layer {layer:?}, but would reach this machine, which is {local:?}"
            );
            checker.error(
                at.clone(),
                cause,
                "give it a TCP address, and the id that it has on its own machine",
            );
        }
    }
    Some(local)
}
