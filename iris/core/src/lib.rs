//! The routing decisions of IRIS: placement, health, admission, steering, retry, blame and growth.
//!
//! Nothing here touches a socket or a clock. Time and randomness are arguments, so tests and
//! simulations run the very code that routes traffic.
//!
//! This crate is an implementation detail of `iris-ingress` and promises no stable API.

mod admission;
mod blame;
mod event;
mod feedback;
mod growth;
mod health;
mod host;
mod lease;
mod ledger;
mod placement;
mod pool;
mod queue;
mod retry;
#[cfg(feature = "sim")]
pub mod sim;
mod spec;
mod steering;
mod succession;
mod tenant;
mod time;
mod upkeep;
mod worker;

pub use admission::{AdmissionPolicy, Rate, Refusal, Route};
pub use blame::{Case, Evidence, Exhibit, Mode, QuarantinePolicy, Verdict, Withheld};
pub use event::{Event, Harm};
pub use fastrand::Rng;
pub use growth::GrowthPolicy;
pub use health::{Health, HealthPolicy, Probe};
pub use host::Host;
pub use lease::{Detached, Failure, GaveUp, Lease, Work};
pub use placement::{Placement, Strategy};
pub use pool::Pool;
pub use queue::Ticket;
pub use retry::{Attempts, RetryPolicy};
pub use spec::{LayerSpec, Membership, PoolSpec, WorkerSpec};
pub use steering::Affinity;
pub use tenant::{Standing, Tenant, TenantPolicy};
pub use time::Time;
pub use upkeep::TICK;
pub use worker::Worker;
