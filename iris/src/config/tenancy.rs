//! `[tenancy]` and `[tenants.NAME]`.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use iris_core::{Rate, TenantPolicy};
use serde::Deserialize;
use toml::Spanned;

use super::diagnostic::Checker;
use super::directory::{Directory, Listed, Unknown};
use super::names::{Pattern, is_tenant_name, parse_host};
use super::rules::{self, RuleSyntax};
use super::values::{self, Count};
use super::{KeyPair, Pool, Problem};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TenancySyntax {
    patterns: Vec<Spanned<String>>,
    pub(super) header: Option<Spanned<String>>,
    unknown: Option<Unknown>,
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
    fn policy(&self) -> TenantPolicy {
        let usual = TenantPolicy::new(0);
        TenantPolicy {
            weight: self.weight.map_or(usual.weight, |weight| weight.0),
            max_in_flight: self.max_in_flight.map(|limit| limit.0),
            rate_limit: self.rate_limit,
            throttle: self.throttle.unwrap_or(usual.throttle),
            quarantine: self.quarantine.unwrap_or(usual.quarantine),
            ..usual
        }
    }
}

pub(super) type TenantsSyntax = BTreeMap<Spanned<String>, TenantSyntax>;

pub(super) fn check(
    tenancy: Option<TenancySyntax>,
    tenants: Option<TenantsSyntax>,
    pools: &[&str],
    checker: &mut Checker<'_>,
) -> Directory {
    let is_set_up = tenancy.is_some() || tenants.is_some();
    let tenancy = tenancy.unwrap_or_default();
    let pattern =
        |text: &Spanned<String>| checker.accept(text.span(), Pattern::parse(text.as_ref()));
    let mut directory = Directory {
        tenants: Vec::new(),
        exact: Default::default(),
        wildcards: Default::default(),
        patterns: tenancy.patterns.iter().filter_map(pattern).collect(),
        header: tenancy.header.map(|header| check_header(header, checker)),
        unknown: tenancy.unknown.unwrap_or(if is_set_up {
            Unknown::Reject
        } else {
            Unknown::ByHost
        }),
    };
    for (name, syntax) in tenants.unwrap_or_default() {
        add_tenant(&mut directory, &name, &syntax, pools, checker);
    }
    directory
}

fn check_header(header: Spanned<String>, checker: &mut Checker<'_>) -> String {
    if http::HeaderName::try_from(header.get_ref()).is_err() || header.get_ref().contains('_') {
        let cause = format!("{:?} cannot be the tenant's header", header.get_ref());
        checker.error(
            header.span(),
            cause,
            "use letters, digits and hyphens, as in \"X-Tenant-Id\"",
        );
    }
    header.into_inner()
}

fn add_tenant(
    directory: &mut Directory,
    name: &Spanned<String>,
    syntax: &TenantSyntax,
    pools: &[&str],
    checker: &mut Checker<'_>,
) {
    let (at, name) = (name.span(), name.get_ref());
    if !is_tenant_name(name) {
        let help = "use up to 253 lower-case ASCII characters without spaces, \
                    other than \"_shared\" and \"unlisted:...\"";
        checker.error(at.clone(), format!("{name:?} cannot be a tenant's name"), help);
    }
    if syntax.hosts.is_empty() && directory.patterns.is_empty() && directory.header.is_none() {
        let cause = format!("no request can reach tenant {name:?}");
        checker.warn(at, cause, "give it hosts, or set tenancy.patterns or tenancy.header");
    }
    let position = directory.tenants.len();
    directory.tenants.push(Listed {
        name: name.clone(),
        hosts: Vec::new(),
        certificate: KeyPair::check(syntax.cert.as_ref(), syntax.key.as_ref(), checker),
        pool: syntax.pool.as_ref().and_then(|pool| Pool::find(pools, pool, checker)),
        shard_size: syntax.shard_size.map(Count::get),
        max_connections: syntax.max_connections.map(Count::get),
        rules: rules::check(&syntax.rules, checker),
        policy: syntax.policy(),
    });
    for host in &syntax.hosts {
        checker.accept(host.span(), claim(directory, position, host.get_ref()));
    }
}

fn claim(directory: &mut Directory, position: usize, text: &str) -> Result<(), Problem> {
    let parent = text.strip_prefix("*.");
    let host = parse_host(parent.unwrap_or(text)).ok_or_else(|| {
        Problem::new(
            format!("{text:?} is not a host name"),
            "write it like \"acme.com\" or \"*.acme.com\", with no scheme or path",
        )
    })?;
    let (host, owner) = (host.as_str(), &directory.tenants[position].name);

    let contests = |pattern: &&Pattern| match parent {
        Some(_) => pattern.contests_wildcard(host, owner),
        None => pattern.tenant_of(host).is_some_and(|name| name != owner),
    };
    if let Some(pattern) = directory.patterns.iter().find(contests) {
        return Err(Problem::new(
            format!("tenant {owner:?} claims {text:?}, but \"{pattern}\" gives that to another"),
            "remove this host, or change the pattern so that they do not overlap",
        ));
    }

    let claims = if parent.is_some() { &mut directory.wildcards } else { &mut directory.exact };
    match claims.entry(host.to_owned()) {
        Entry::Occupied(earlier) if *earlier.get() != position => {
            let rival = &directory.tenants[*earlier.get()].name;
            return Err(Problem::new(
                format!("tenants {rival:?} and {owner:?} both claim {text:?}"),
                "remove the host from one of them",
            ));
        }
        Entry::Occupied(_) => {}
        Entry::Vacant(free) => {
            free.insert(position);
            let star = if parent.is_some() { "*." } else { "" };
            directory.tenants[position].hosts.push(format!("{star}{host}"));
        }
    }
    Ok(())
}
