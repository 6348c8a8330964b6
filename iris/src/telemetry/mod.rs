//! Logs and counters.

mod access;
mod events;
mod log;
mod metrics;
mod time;

pub use access::{AccessLog, Entry, Sink};
pub use events::{Event, Events};
pub use log::{
    Throttle, configure_logging, expecting_panics, panics, start_logging, start_logging_directly,
};
pub use metrics::{Metrics, PoolMetrics};
pub use time::timestamp;
