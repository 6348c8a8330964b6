//! One tenant's keys, from `[tenants.NAME]`, a file of its own, or the store.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use iris_core::{Rate, TenantPolicy};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::diagnostic::Checker;
use super::names::{is_tenant_name, not_a_tenant_name, parse_host};
use super::rules::{self, RuleSyntax};
use super::values::{self, Count};
use super::{Bundle, Config, Invalid, KeyPair, MAX_TENANT_SIZE, Pool, Problem, Rule};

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
pub struct Listed {
    pub name: String,
    pub hosts: Vec<String>,
    pub certificate: Option<KeyPair>,
    pub pool: Option<String>,
    pub rules: Vec<Arc<Rule>>,
    pub terms: Terms,
}

/// What routing and admission need to know of a tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub shard_size: Option<usize>,
    pub max_connections: Option<usize>,
    /// All but the shard size, which depends on the pool.
    pub(super) policy: TenantPolicy,
}

impl AsRef<Listed> for Listed {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Listed {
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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TenantSyntax {
    hosts: Vec<Spanned<String>>,
    cert: Option<Spanned<PathBuf>>,
    key: Option<Spanned<PathBuf>>,
    pool: Option<Spanned<String>>,
    shard_size: Option<Count>,
    max_connections: Option<Count>,
    weight: Option<Count<1, 1000>>,
    max_in_flight: Option<Count>,
    #[serde(deserialize_with = "values::rate")]
    rate_limit: Option<Rate>,
    throttle: Option<bool>,
    quarantine: Option<bool>,
    rules: Vec<RuleSyntax>,
}

impl TenantSyntax {
    pub(super) fn check(
        &self,
        name: &str,
        at: Range<usize>,
        config: &Config,
        checker: &mut Checker<'_>,
    ) -> Listed {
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
            Pool::find(&names, pool, checker);
        }
        Listed {
            name: name.to_owned(),
            hosts,
            certificate: KeyPair::check(self.cert.as_ref(), self.key.as_ref(), checker),
            pool: self.pool.clone().map(Spanned::into_inner),
            rules: rules::check(&self.rules, checker),
            terms: self.terms(),
        }
    }

    fn terms(&self) -> Terms {
        let usual = TenantPolicy::new(0);
        Terms {
            shard_size: self.shard_size.map(Count::get),
            max_connections: self.max_connections.map(Count::get),
            policy: TenantPolicy {
                weight: self.weight.map_or(usual.weight, |weight| weight.0),
                max_in_flight: self.max_in_flight.map(|limit| limit.0),
                rate_limit: self.rate_limit,
                throttle: self.throttle.unwrap_or(usual.throttle),
                quarantine: self.quarantine.unwrap_or(usual.quarantine),
                ..usual
            },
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
