//! The plain values that providers, such as DNS and Kubernetes, exchange with the server.

use std::error::Error;
use std::net::SocketAddr;

use iris_core::{Readiness, Time};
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
    pub tenant: String,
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

/// Libraries keep the useful part, such as "connection refused", at the end of the chain.
pub fn explain(error: impl Error) -> String {
    let text = error.to_string();
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    match root.map(ToString::to_string) {
        Some(root) if !text.contains(&root) => format!("{text}: {root}"),
        _ => text,
    }
}
