//! Logs and counters.

mod access;
mod events;
mod log;
mod metrics;

pub use access::{AccessLog, AccessLogLine, Sink};
pub use events::{Event, Events};
pub use iris_config::time::format_system_time as timestamp;
pub use log::{
    LogRateLimit, configure_logging, expecting_panics, panics, start_logging,
    start_logging_directly,
};
pub use metrics::{Metrics, PoolMetrics};
