//! Writing a file of `state_dir` from a task, on a disk that may be full.

use std::io;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::telemetry::LogRateLimit;

const RETRY: Duration = Duration::from_secs(1);

pub struct Saver {
    message: &'static str,
    log_limit: LogRateLimit,
}

impl Saver {
    pub fn new(message: &'static str) -> Self {
        Self { message, log_limit: LogRateLimit::new() }
    }

    /// Returns whether it is done. If not, it has waited until another try is due.
    pub async fn attempt(&self, save: impl FnOnce() -> io::Result<()> + Send + 'static) -> bool {
        let Ok(Err(error)) = spawn_blocking(save).await else { return true };
        if self.log_limit.allows() {
            tracing::error!(%error, "{}", self.message);
        }
        sleep(RETRY).await;
        false
    }
}
