//! Reaching the API server, and sparing it when it is in trouble.

use std::time::Duration;

use kube::config::Kubeconfig;
use kube::{Client, Config};
use tokio::task::spawn_blocking;
use tokio::time::error::Elapsed;

use crate::discovery::trouble::explain;

/// For any one request.
pub const PATIENCE: Duration = Duration::from_secs(10);

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(8);

/// By `KUBECONFIG` if that is set, else as the pod. Never by `~/.kube/config`: a router must not
/// join whichever cluster its user last worked on.
pub async fn connect() -> Result<Client, String> {
    // This reads files, and a kubeconfig can name a program to run.
    let made = spawn_blocking(|| {
        let mut config = match Kubeconfig::from_env().map_err(explain)? {
            Some(file) => Config::try_from(file).map_err(explain)?,
            None => Config::incluster()
                .map_err(|error| format!("this is no pod, and KUBECONFIG is not set: {error}"))?,
        };
        // Callers pace their own retries.
        config.default_retry = false;
        Client::try_from(config).map_err(explain)
    });
    made.await.map_err(explain)?
}

pub fn describe(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        error => explain(error),
    }
}

pub fn silence(_: Elapsed) -> String {
    "the API server does not answer".to_owned()
}

/// Pauses that double, and differ between routers.
pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST_PAUSE)
    }
}

impl Backoff {
    pub fn next(&mut self) -> Duration {
        let pause = self.0.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.0 = (self.0 * 2).min(MAX_PAUSE);
        pause
    }
}
