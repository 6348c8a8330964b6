//! IRIS, a multi-tenant ingress router that keeps each tenant on its own shuffle shards.
//!
//! Imports run one way, down this list: `cli`; `process`; `proxy`, `admin`, `probe`, `discovery`; `reload`; `fleet`;
//! `tls`, `store`; `telemetry`; `net`, `wire`, `sys`; `config`; and the crate `iris-core`.

#[cfg(not(target_os = "linux"))]
compile_error!("IRIS runs on Linux only");

mod admin;
#[doc(hidden)]
pub mod cli;
mod config;
mod discovery;
mod fleet;
mod net;
mod probe;
mod process;
mod proxy;
mod reload;
mod store;
mod sys;
mod telemetry;
mod tls;
mod wire;

pub use fleet::{Identity, Incoming};

/// For the tools of this workspace, which are released in step with it. No promise covers this.
#[doc(hidden)]
pub mod internal {
    pub use iris_core as core;

    pub use crate::config::{Diagnostic, Invalid, Listed, Pool, Setup};
}
