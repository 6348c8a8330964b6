//! The names that discovery looks up, in DNS and in Kubernetes.

use std::fmt;

use serde::{Deserialize, Deserializer};

use super::Problem;
use super::values::{self, json_schema_for};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// In lower case, without the final dot.
#[derive(Clone, Debug, PartialEq)]
pub enum DnsName {
    /// A or AAAA records, and the workers' port.
    Host(String, u16),
    Srv(String),
}

impl DnsName {
    fn parse(text: &str) -> Option<Self> {
        let (name, port) = text.split_once(':').map_or((text, None), |(n, port)| (n, Some(port)));
        let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
        let is_address = name.bytes().all(|b| b.is_ascii_digit() || b == b'.');
        if is_address || !has_labels(&name, b"-_") {
            return None;
        }
        match port {
            Some(port) => Some(Self::Host(name, port.parse().ok().filter(|&port| port > 0)?)),
            // Otherwise a forgotten port would look like a name without records.
            None => name.starts_with('_').then_some(Self::Srv(name)),
        }
    }
}

impl<'de> Deserialize<'de> for DnsName {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let help = "write it like \"web.example.com:8080\", or \"_http._tcp.example.com\" for SRV";
        values::read(input, "a DNS name to look up", help, |value| Self::parse(value.as_str()?))
    }
}

json_schema_for!(DnsName, { "type": "string" });

impl fmt::Display for DnsName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(name, port) => write!(f, "{name}:{port}"),
            Self::Srv(name) => f.write_str(name),
        }
    }
}

/// A Kubernetes object. It is safe to put in a URL or a selector.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectName {
    /// By default, the router's own.
    pub namespace: Option<String>,
    pub name: String,
}

impl<'de> Deserialize<'de> for ObjectName {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // Every key that uses Kubernetes has this type, so this one check covers them all.
        if cfg!(not(feature = "kubernetes")) {
            let help = "remove this key, or build with the feature \"kubernetes\"";
            return Err(Problem::new("this IRIS was built without Kubernetes", help).for_serde());
        }
        let help = "write it like \"web\", or \"shop/web\" for another namespace";
        values::read(input, "the name of a Kubernetes object", help, |value| {
            let text = value.as_str()?;
            let (namespace, name) =
                text.split_once('/').map_or((None, text), |(a, b)| (Some(a), b));
            (namespace.into_iter().chain([name]).all(|part| has_labels(part, b"-")))
                .then(|| Self { namespace: namespace.map(str::to_owned), name: name.to_owned() })
        })
    }
}

json_schema_for!(ObjectName, { "type": "string" });

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace.iter().try_for_each(|namespace| write!(f, "{namespace}/"))?;
        f.write_str(&self.name)
    }
}

fn has_labels(name: &str, punctuation: &[u8]) -> bool {
    let is_allowed =
        |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || punctuation.contains(&b);
    let is_label =
        |label: &str| (1..=MAX_LABEL).contains(&label.len()) && label.bytes().all(is_allowed);
    name.len() <= MAX_NAME && name.split('.').all(is_label)
}
