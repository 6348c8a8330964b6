//! Reporting a source's failures without flooding the log.

use prometheus::IntCounter;

use crate::state::Fleet;
use crate::telemetry::Throttle;

pub struct Trouble {
    source: String,
    errors: IntCounter,
    throttle: Throttle,
    is_reported: bool,
}

impl Trouble {
    pub fn new(fleet: &Fleet, source: String) -> Self {
        let errors = fleet.metrics.discovery_errors.with_label_values(&[&source]);
        Self { source, errors, throttle: Throttle::new(), is_reported: false }
    }

    pub fn failed(&mut self, cause: &str) {
        self.errors.inc();
        if self.throttle.allows() {
            self.is_reported = true;
            tracing::warn!(source = self.source, cause, "discovery failed; keeping what is known");
        }
    }

    pub fn passed(&mut self) {
        if std::mem::take(&mut self.is_reported) {
            tracing::info!(source = self.source, "discovery works again");
        }
    }
}
