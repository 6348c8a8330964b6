//! One tenant's keys, from `[tenants.NAME]`, a file of its own, or the store.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use iris_core::TenantLimits;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::diagnostic::Checker;
use super::names::{is_tenant_name, not_a_tenant_name, parse_host};
use super::rules::{self, RuleSyntax};
use super::spanned::Spanned;
use super::units::RateLimit;
use super::values::Count;
use super::{Bundle, Config, Invalid, KeyPair, MAX_TENANT_SIZE, PoolConfig, Problem, Rule};

/// Who owns a tenant. An earlier one wins a name or a host that both claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    File,
    Dir,
    Api,
}

impl Source {
    pub fn describe(self) -> &'static str {
        match self {
            Self::File => "the main file",
            Self::Dir => "tenancy.dir",
            Self::Api => "the API",
        }
    }
}

/// A tenant that has a config of its own.
#[derive(Debug)]
pub struct TenantConfig {
    pub name: String,
    pub hosts: Vec<String>,
    pub certificate: Option<KeyPair>,
    pub pool: Option<String>,
    pub rules: Vec<Arc<Rule>>,
    pub limits: TenantLimits,
}

impl AsRef<TenantConfig> for TenantConfig {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl TenantConfig {
    pub fn from_bundle(name: &str, bundle: &Bundle, config: &Config) -> Result<Self, Invalid> {
        if bundle.size() > MAX_TENANT_SIZE {
            let cause = format!("tenant {name:?} and its files take more than 1 MiB");
            return Err(Problem::new(cause, "give it fewer hosts, rules or certificates")
                .at(None)
                .into());
        }
        let mut checker = Checker::bundled(None, bundle);
        let syntax: TenantSyntax =
            toml::from_str(&bundle.text).map_err(|error| checker.syntax_error(&error))?;
        let listed = syntax.check(name, 0..0, config, &mut checker);
        checker.finish().map(|_| listed)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "IRIS tenant")]
pub(super) struct TenantSyntax {
    /// Exact names, and wildcards such as *.acme.com.
    hosts: Vec<Spanned<String>>,
    /// A PEM certificate chain, chosen by SNI. By default the listener's.
    cert: Option<Spanned<PathBuf>>,
    /// The PEM file with the private key. By default it is read from `cert`.
    key: Option<Spanned<PathBuf>>,
    /// The pool that serves it. By default the listener's.
    pool: Option<Spanned<String>>,
    /// Its workers in each layer. By default the pool's.
    shard_size: Option<Count>,
    /// Its client connections. By default `limits.connections_per_tenant`.
    max_connections: Option<Count>,
    /// Its share of a worker, against other tenants that wait for the same one.
    weight: Count<1, 1000>,
    /// Its requests and streams at workers or queued. Further ones get 429.
    max_in_flight: Option<Count>,
    /// Such as "100/s" or "5/10s". A whole period's worth may come at once.
    rate_limit: Option<RateLimit>,
    /// false exempts it from the retry-storm throttle.
    throttle: bool,
    /// false exempts it from being pinned and quarantined automatically.
    quarantine: bool,
    /// Requests of its own to block or log, after the top-level rules.
    rules: Vec<RuleSyntax>,
}

impl Default for TenantSyntax {
    fn default() -> Self {
        let TenantLimits { weight, throttle, quarantine, .. } = TenantLimits::DEFAULT;
        Self {
            hosts: Vec::new(),
            cert: None,
            key: None,
            pool: None,
            shard_size: None,
            max_connections: None,
            weight: Count(weight),
            max_in_flight: None,
            rate_limit: None,
            throttle,
            quarantine,
            rules: Vec::new(),
        }
    }
}

impl TenantSyntax {
    pub(super) fn check(
        &self,
        name: &str,
        at: Range<usize>,
        config: &Config,
        checker: &mut Checker<'_>,
    ) -> TenantConfig {
        if !is_tenant_name(name) {
            checker.accept::<()>(at.clone(), Err(not_a_tenant_name(name)));
        }
        if self.hosts.is_empty() && !config.tenancy.has_named_tenants() {
            let cause = format!("no request can reach tenant {name:?}");
            checker.warn(at, cause, "give it hosts, or set tenancy.patterns or tenancy.header");
        }
        let mut seen = HashSet::new();
        let hosts = self.hosts.iter().filter_map(|host| {
            let allowed = |host: String| config.tenancy.allow(name, &host).map(|()| host);
            checker.accept(host.span(), spell_host(host.get_ref()).and_then(allowed))
        });
        let hosts = hosts.filter(|host| seen.insert(host.clone())).collect();
        if let Some(pool) = &self.pool {
            let names: Vec<_> = config.pools.iter().map(|pool| pool.name.as_str()).collect();
            PoolConfig::find(&names, pool, checker);
        }
        TenantConfig {
            name: name.to_owned(),
            hosts,
            certificate: KeyPair::check(self.cert.as_ref(), self.key.as_ref(), checker),
            pool: self.pool.clone().map(Spanned::into_inner),
            rules: rules::check(&self.rules, checker),
            limits: self.limits(),
        }
    }

    fn limits(&self) -> TenantLimits {
        TenantLimits {
            shard_size: self.shard_size.map(Count::get),
            max_connections: self.max_connections.map(Count::get),
            weight: self.weight.0,
            max_in_flight: self.max_in_flight.map(|limit| limit.0),
            rate_limit: self.rate_limit.map(|limit| limit.0),
            throttle: self.throttle,
            quarantine: self.quarantine,
        }
    }
}

/// The one spelling of a host or a wildcard.
fn spell_host(text: &str) -> Result<String, Problem> {
    let (star, name) = text.strip_prefix("*.").map_or(("", text), |parent| ("*.", parent));
    let host = parse_host(name).ok_or_else(|| {
        Problem::new(
            format!("{text:?} is not a host name"),
            "write it like \"acme.com\" or \"*.acme.com\", with no scheme or path",
        )
    })?;
    Ok(format!("{star}{}", host.as_str()))
}
