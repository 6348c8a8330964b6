//! Which tenant a host, a header or an address stands for.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use foldhash::HashMap;
use iris_core::{Host, TenantPolicy};
use serde::Deserialize;

use super::names::{Pattern, SHARED, UNLISTED, is_tenant_name, parse_host};
use super::{KeyPair, Rule};

/// A tenant that the config lists.
#[derive(Debug)]
pub struct Listed {
    pub name: String,
    pub hosts: Vec<String>,
    pub certificate: Option<KeyPair>,
    pub pool: Option<usize>,
    pub shard_size: Option<usize>,
    pub max_connections: Option<usize>,
    pub rules: Vec<Arc<Rule>>,
    /// All but the shard size, which depends on the pool.
    pub(super) policy: TenantPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unknown {
    Reject,
    Shared,
    ByHost,
}

#[derive(Debug)]
pub enum Identity<'a> {
    Listed(&'a Listed),
    Unlisted(Cow<'a, str>),
}

impl<'a> Identity<'a> {
    pub fn name(&self) -> &str {
        match self {
            Self::Listed(tenant) => &tenant.name,
            Self::Unlisted(name) => name,
        }
    }

    pub fn listed(&self) -> Option<&'a Listed> {
        match self {
            Self::Listed(tenant) => Some(tenant),
            Self::Unlisted(_) => None,
        }
    }
}

#[derive(Debug)]
pub struct Directory {
    /// Sorted by name. The maps hold positions in it.
    pub(super) tenants: Vec<Listed>,
    pub(super) exact: HashMap<String, usize>,
    /// `*.acme.com` is found under `acme.com`.
    pub(super) wildcards: HashMap<String, usize>,
    pub(super) patterns: Vec<Pattern>,
    pub(super) header: Option<String>,
    pub(super) unknown: Unknown,
}

impl Directory {
    pub fn tenants(&self) -> &[Listed] {
        &self.tenants
    }

    /// The header in which trusted proxies name the tenant.
    pub fn header(&self) -> Option<&str> {
        self.header.as_deref()
    }

    /// Whether a client can get a fresh footprint by inventing a name.
    pub fn admits_invented_names(&self) -> bool {
        self.unknown == Unknown::ByHost || !self.patterns.is_empty()
    }

    /// Whether a request could come from an unlisted tenant of this name.
    pub fn could_name(&self, name: &str) -> bool {
        let is_label = !name.contains('.') && parse_host(name).is_some();
        match self.unknown {
            Unknown::Shared if name == SHARED => true,
            Unknown::ByHost => is_tenant_name(name.strip_prefix(UNLISTED).unwrap_or(name)),
            _ => {
                is_tenant_name(name)
                    && (self.header.is_some() || (is_label && !self.patterns.is_empty()))
            }
        }
    }

    /// The tenant of a host, or of a client that named none. `None` if it is to be rejected.
    pub fn by_host<'a>(&'a self, host: Option<&'a Host>, client: IpAddr) -> Option<Identity<'a>> {
        let host = host.map(Host::as_str);
        host.and_then(|host| self.known_host(host)).or_else(|| match self.unknown {
            Unknown::Reject => None,
            Unknown::Shared => Some(Identity::Unlisted(SHARED.into())),
            Unknown::ByHost => {
                Some(host.map_or_else(|| self.by_address(client), |host| self.derived(host.into())))
            }
        })
    }

    /// An exact host beats the longest wildcard, which beats a pattern.
    pub fn known_host<'a>(&'a self, host: &'a str) -> Option<Identity<'a>> {
        let mut parents = host.match_indices('.').map(|(dot, _)| &host[dot + 1..]);
        let claim = self.exact.get(host).or_else(|| parents.find_map(|p| self.wildcards.get(p)));
        if let Some(&position) = claim {
            return Some(Identity::Listed(&self.tenants[position]));
        }
        let name = self.patterns.iter().find_map(|pattern| pattern.tenant_of(host))?;
        Some(self.by_name(name.into()))
    }

    /// `None` if the value cannot be a tenant's name.
    pub fn by_header(&self, value: &[u8]) -> Option<Identity<'_>> {
        let name = str::from_utf8(value).ok()?.to_ascii_lowercase();
        is_tenant_name(&name).then(|| self.by_name(name.into()))
    }

    /// An IPv6 client commands a whole /64, so that is one tenant.
    pub fn by_address(&self, client: IpAddr) -> Identity<'_> {
        self.derived(Cow::Owned(match client.to_canonical() {
            IpAddr::V4(ip) => ip.to_string(),
            IpAddr::V6(ip) => format!("{}/64", Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64)),
        }))
    }

    pub fn by_name<'a>(&'a self, name: Cow<'a, str>) -> Identity<'a> {
        self.find(&name).map_or(Identity::Unlisted(name), Identity::Listed)
    }

    /// The name of the tenant that a person means, who may spell it as a host.
    pub fn spelling_of(&self, text: &str) -> String {
        let lower = text.to_lowercase();
        let is_verbatim =
            self.header.is_some() || self.find(&lower).is_some() || lower.starts_with(UNLISTED);
        parse_host(text).filter(|_| !is_verbatim).map_or(lower, |host| host.as_str().to_owned())
    }

    pub fn find(&self, name: &str) -> Option<&Listed> {
        let position = self.tenants.binary_search_by(|tenant| tenant.name.as_str().cmp(name));
        position.ok().map(|position| &self.tenants[position])
    }

    /// A stranger picks such a name, so it must not stand for a tenant that is known otherwise.
    fn derived<'a>(&self, name: Cow<'a, str>) -> Identity<'a> {
        let has_named_tenants = !self.patterns.is_empty() || self.header.is_some();
        if self.find(&name).is_some() || (has_named_tenants && !name.contains(['.', ':'])) {
            return Identity::Unlisted(format!("{UNLISTED}{name}").into());
        }
        Identity::Unlisted(name)
    }
}
