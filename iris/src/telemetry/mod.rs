//! Logs and counters.

mod access;
mod events;
mod log;
mod metrics;

pub use access::{AccessLog, Entry};
pub use events::{Event, Events};
pub use log::{Throttle, panics, start_logging};
pub use metrics::{Metrics, PoolMetrics};
