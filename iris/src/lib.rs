//! IRIS, a multi-tenant ingress router that keeps each tenant on its own shuffle shards.

#![cfg_attr(not(feature = "__internal"), deny(missing_docs))]

#[cfg(all(feature = "server", not(target_os = "linux")))]
compile_error!("the `server` feature of IRIS needs Linux");

// Imports run one way, down this list.
#[cfg(feature = "server")]
mod cli;

#[cfg(feature = "server")]
mod process;

#[cfg(feature = "server")]
mod admin;
#[cfg(feature = "server")]
mod discovery;
#[cfg(feature = "server")]
mod probe;
#[cfg(feature = "server")]
mod proxy;

#[cfg(feature = "server")]
mod reload;

#[cfg(feature = "server")]
mod fleet;

#[cfg(feature = "server")]
mod store;
#[cfg(feature = "server")]
mod tls;

#[cfg(feature = "server")]
mod telemetry;

#[cfg(feature = "server")]
mod net;
#[cfg(feature = "server")]
mod sys;
#[cfg(feature = "server")]
mod wire;

#[cfg(feature = "server")]
#[cfg_attr(not(feature = "__internal"), allow(dead_code, reason = "the tools read some of it"))]
mod config;

#[cfg(feature = "server")]
pub use fleet::{Identity, Incoming};

/// The `iris` command, which is a crate of its own and so needs a way in. No promise covers this.
#[cfg(feature = "server")]
#[doc(hidden)]
pub fn __main() -> std::process::ExitCode {
    cli::main()
}

/// For the tools of this workspace, which are released in step with it. No promise covers this.
#[cfg(feature = "__internal")]
#[doc(hidden)]
pub mod internal {
    pub use iris_core as core;

    pub use crate::config::{Diagnostic, Invalid, Listed, Pool, Setup};
}
