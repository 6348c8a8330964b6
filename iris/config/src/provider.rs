//! The plain values that providers, such as DNS and Kubernetes, exchange with the server.

use std::error::Error;
use std::net::SocketAddr;

use iris_core::{Client, Pattern, Readiness, Subject, Time};
use serde::{Deserialize, Serialize};

/// A source may say anything, and each worker costs a prober and metric series.
pub const MAX_WORKERS: usize = 10_000;

/// All that a source lists at one moment.
#[derive(Default)]
pub struct Update {
    pub listed: Vec<Member>,
    /// Shutting down on purpose, and no longer serving.
    pub stopped: Vec<Member>,
    /// Layers that could not be looked up.
    pub unknown_layers: Vec<String>,
    /// Changes since the last update may have been missed.
    pub after_gap: bool,
}

/// A worker that discovery has found.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub layer: String,
    pub id: String,
    pub address: SocketAddr,
    pub readiness: Readiness,
}

/// A quarantine or a release, on its way to or from other routers.
#[derive(Clone, Debug, PartialEq)]
pub struct QuarantineUpdate {
    pub pool: String,
    pub subject: Subject,
    pub kind: QuarantineUpdateKind,
    pub time: Time,
    pub expires: Time,
    pub relapses: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QuarantineUpdateKind {
    Found,
    Manual,
    Released,
}

/// A subject as it is stored and shared. Every later release must read this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredSubject {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tenant: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pattern: Option<String>,
    /// A bit for each segment of the pattern whose `*` stands for any text, not only for values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wildcards: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    client: Option<String>,
}

impl From<&Subject> for StoredSubject {
    fn from(subject: &Subject) -> Self {
        Self {
            tenant: subject.tenant.as_deref().map(str::to_owned),
            pattern: subject.pattern.map(|pattern| pattern.to_string()),
            wildcards: subject.pattern.map(|pattern| pattern.wildcards()).filter(|&bits| bits != 0),
            client: subject.client.map(|client| client.to_string()),
        }
    }
}

impl StoredSubject {
    /// `None` if it names nothing, or nothing that can be a subject.
    pub fn read(&self) -> Option<Subject> {
        let whole =
            Subject { tenant: self.tenant.as_deref().map(Into::into), ..Subject::default() };
        match (&self.pattern, &self.client) {
            (None, None) => whole.tenant.is_some().then_some(whole),
            (Some(text), None) => {
                let pattern = Pattern::from_parts(text, self.wildcards.unwrap_or(0))?;
                Some(Subject { pattern: Some(pattern), ..whole })
            }
            (None, Some(text)) => Some(Subject { client: Some(Client::parse(text)?), ..whole }),
            (Some(_), Some(_)) => None,
        }
    }
}

/// Libraries keep the useful part, such as "connection refused", at the end of the chain.
pub fn explain(error: impl Error) -> String {
    let text = error.to_string();
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    match root.map(ToString::to_string) {
        Some(root) if !text.contains(&root) => format!("{text}: {root}"),
        _ => text,
    }
}
