//! The `iris` binary, driven over real sockets.
#![allow(clippy::unwrap_used)]

mod admin;
mod admission;
mod backup;
mod bulk;
mod cli;
mod crashes;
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
mod pipeline;
mod quarantine;
mod reload;
mod reuse;
mod rollout;
mod rotation;
mod rules;
mod secrets;
mod shutdown;
mod sidecar;
mod state_dir;
mod state_v1;
mod store;
mod streaming;
mod supervisor;
mod support;
mod tenants;
mod tls;
