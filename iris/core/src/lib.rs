//! The routing decisions of IRIS: placement, health, admission, steering, retry, blame and growth.
//!
//! Nothing here touches a socket or a clock. Time and randomness are arguments, so tests and
//! simulations run the very code that routes traffic.
//!
//! This crate is an implementation detail of `iris-ingress` and promises no stable API.

mod admission;
mod attempt_log;
mod blame;
mod event;
mod failure_detector;
mod feedback;
mod growth;
mod health;
mod host;
mod invariants;
mod lease;
mod limits;
mod placement;
mod pool;
mod pool_tenant;
mod queue;
mod reconfigure;
mod retry;
#[cfg(feature = "sim")]
pub mod sim;
mod spec;
mod steering;
#[cfg(feature = "table")]
mod table;
mod tick;
mod time;
mod worker;

pub use admission::{AdmissionPolicy, Refusal, Selection};
pub use blame::{Case, Evidence, Exhibit, Mode, QuarantinePolicy, Verdict, Withheld};
pub use event::{Event, Harm};
pub use fastrand::Rng;
pub use growth::GrowthPolicy;
pub use health::{Health, HealthPolicy, Probe};
pub use host::Host;
pub use lease::{Detached, Failure, GaveUp, Lease, Work};
pub use limits::{Rate, RateLimiter, TenantLimits};
pub use placement::{Placement, Strategy};
pub use pool::{Pool, PoolId};
pub use pool_tenant::{PoolTenant, TenantPolicy, TenantState};
pub use queue::Ticket;
pub use retry::{FailedAttempts, RetryPolicy};
pub use spec::{LayerSpec, PoolSpec, Readiness, WorkerSpec};
pub use steering::Affinity;
#[cfg(feature = "table")]
pub use table::{Counts, Tenant, TenantTable, Usage};
pub use tick::TICK;
pub use time::Time;
pub use worker::Worker;
