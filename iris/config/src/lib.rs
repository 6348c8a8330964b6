//! The config file: its syntax, its diagnostics, and the validated model.
//!
//! This crate is an implementation detail of `iris-ingress` and promises no stable API.

mod address;
mod admin;
mod bundle;
mod containment;
mod diagnostic;
mod directory;
mod discovery;
mod events;
mod file;
mod health;
mod json;
mod launch;
mod layers;
mod listener;
mod lookup;
mod named_file;
mod names;
mod pool;
pub mod provider;
mod redact;
mod rules;
mod schema;
mod seed;
mod settings;
mod setup;
mod sources;
mod spanned;
mod tenancy;
mod tenant;
#[cfg(test)]
mod tests;
mod text;
pub mod time;
mod units;
mod values;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use address::Address;
pub use admin::{Admin, DEFAULT_ADMIN, admin_token, read_token};
pub use bundle::{Bundle, Draft, MAX_TENANT_SIZE};
use diagnostic::Checker;
pub use diagnostic::{Diagnostic, Invalid, Location, Problem};
pub use directory::{Directory, Index, Key, TenantRef};
pub use discovery::{Discovery, Dns, Kubernetes, LayerBy, Service, WorkerSource};
pub use events::Webhook;
pub use health::{ProbeKind, Probing};
use iris_policy::{RouteTable, Rule};
pub use json::Keys;
pub use launch::{Launch, Main, Preamble};
pub use listener::{Listener, Protocol};
pub use lookup::{DnsName, ObjectName};
pub use named_file::{KeyPair, NamedFile};
pub use names::{UNLISTED, is_tenant_name, not_a_tenant_name};
pub use pool::{Buffering, ConnectionReuse, PoolConfig, ProxyVersion, WorkerProtocol, WorkerTls};
pub use redact::redact;
pub use schema::{file_schema, tenant_schema};
pub use seed::{Seed, seed_from_env};
pub use settings::{Limits, Log, LogFormat, LogLevel, Reload, Timeouts};
pub use setup::Setup;
pub use sources::{Checked, Sources};
pub use tenancy::Tenancy;
pub use tenant::{Source, TenantConfig};
use text::read_text;
pub use text::without_bom;

/// All settings but the tenants, without errors. The files that it names have not been loaded yet.
#[derive(Debug)]
pub struct Config {
    pub seed: Seed,
    pub state_dir: Option<PathBuf>,
    pub local_layer: Option<String>,
    pub routers: Option<usize>,
    pub kubernetes: Kubernetes,
    pub reload: Reload,
    pub admin: Admin,
    pub log: Log,
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub listeners: Vec<Listener>,
    pub tenancy: Tenancy,
    /// Sorted by name.
    pub pools: Vec<Arc<PoolConfig>>,
    /// For all tenants, before their own.
    pub rules: Vec<Arc<Rule>>,
    pub routes: RouteTable,
    pub webhook: Option<Webhook>,
    pub warnings: Vec<Diagnostic>,
}

impl Config {
    /// With no listener and no pool, for a router that has not loaded its own yet.
    pub fn blank() -> Self {
        file::FileSyntax::default().check(None, &mut Checker::new(None, ""))
    }

    /// Paths other than those of the bundle's own files are relative to `path`.
    pub fn from_bundle(bundle: &Bundle, path: Option<&Path>) -> Result<Self, Invalid> {
        let mut checker = Checker::bundled(path, bundle);
        let syntax: file::FileSyntax =
            toml::from_str(&bundle.text).map_err(|error| checker.syntax_error(&error))?;
        let config = syntax.check(seed_from_env(), &mut checker);
        Ok(Self { warnings: checker.finish()?, ..config })
    }

    /// For commands that only talk to a running router, whose shell need not hold its seed.
    pub fn load_without_seed(path: &Path) -> Result<Self, Invalid> {
        Ok(Sources::parse(&read_text(path)?, Some(path), Some(String::new()))?.config)
    }

    pub fn find_pool(&self, name: &str) -> Option<usize> {
        self.pools.binary_search_by(|pool| pool.name.as_str().cmp(name)).ok()
    }

    /// The pools that a tenant's traffic is for: its own, or else those of the listeners.
    pub fn home_pools(&self, own: Option<&str>) -> BTreeSet<usize> {
        let serving = self.listeners.iter().filter(|listener| listener.redirect_to_https.is_none());
        serving
            .filter_map(|listener| own.map_or(Some(listener.pool), |own| self.find_pool(own)))
            .collect()
    }
}
