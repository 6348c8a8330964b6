//! The `iris` binary, driven over real sockets.
#![allow(clippy::unwrap_used)]

mod admin;
mod admission;
mod bulk;
mod cli;
mod curl;
mod discovery;
mod failover;
mod forwarding;
mod framing;
mod health;
mod http2;
mod l4;
mod limits;
mod misframing;
mod quarantine;
mod reload;
mod reuse;
mod rollout;
mod rotation;
mod rules;
mod shutdown;
mod sidecar;
mod store;
mod streaming;
mod supervisor;
mod support;
mod tenants;
mod tls;
