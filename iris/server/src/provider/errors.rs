//! Reporting a source's failures without flooding the log.

use prometheus::IntCounter;

use crate::telemetry::{LogRateLimit, Metrics};

pub struct ErrorReporter {
    source: String,
    errors: IntCounter,
    log_limit: LogRateLimit,
    is_reported: bool,
}

impl ErrorReporter {
    pub fn new(metrics: &Metrics, source: String) -> Self {
        let errors = metrics.discovery_errors.with_label_values(&[&source]);
        Self { source, errors, log_limit: LogRateLimit::new(), is_reported: false }
    }

    pub fn failed(&mut self, cause: &str) {
        self.errors.inc();
        if self.log_limit.allows() {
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
