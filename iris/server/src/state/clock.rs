//! The time as the core counts it.

use std::time::SystemTime;

use iris_config::time::on_core_clock;
use iris_core::Time;
use tokio::time::Instant;

/// It agrees with the wall clock at the start, and is monotonic from then on.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
    started: Time,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self { origin: Instant::now(), started: on_core_clock(SystemTime::now()) }
    }

    pub fn now(&self) -> Time {
        self.started + (crate::net::now() - self.origin)
    }

    pub fn started(&self) -> Time {
        self.started
    }
}
