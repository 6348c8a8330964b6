//! The routing decisions of IRIS: placement, health, slots, steering and retry.
//!
//! Nothing here touches a socket or a clock. Time and randomness are arguments, so tests run the
//! very code that routes traffic.
//!
//! This crate is an implementation detail of `iris-ingress` and promises no stable API.

mod health;
mod host;
mod lease;
mod placement;
mod pool;
mod retry;
mod steering;
mod tenant;
mod time;
mod worker;

pub use fastrand::Rng;
pub use health::{Health, HealthPolicy, Probe};
pub use host::Host;
pub use lease::{Failure, GaveUp, Lease, Work};
pub use placement::{Placement, Strategy};
pub use pool::{LayerSpec, Pool, PoolSpec, WorkerSpec};
pub use retry::{Attempts, RetryPolicy};
pub use steering::Refusal;
pub use tenant::Tenant;
pub use time::Time;
pub use worker::Worker;
