//! Reaching the API server, and sparing it when it is failing.

use std::time::Duration;

use backon::ExponentialBuilder;
use iris_config::provider::explain;
use kube::config::Kubeconfig;
use kube::runtime::utils::ResetTimerBackoff;
use kube::runtime::watcher::ExponentialBackoff;
use kube::{Client, Config};
use tokio::task::spawn_blocking;
use tokio::time::error::Elapsed;

/// For any one request.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Jitter makes each pause up to twice as long.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
pub const MAX_PAUSE: Duration = Duration::from_secs(4);

/// After this long without a failure, pauses start short again.
const PAUSES_RESET: Duration = Duration::from_secs(30);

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

pub fn describe_timeout(_: Elapsed) -> String {
    "the API server does not answer".to_owned()
}

pub type Pauses = ResetTimerBackoff<ExponentialBackoff>;

/// Pauses between failures. They double, and differ between routers.
pub fn pauses() -> Pauses {
    let doubling = ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_max_delay(MAX_PAUSE)
        .with_jitter()
        .without_max_times();
    ResetTimerBackoff::new(doubling.into(), PAUSES_RESET)
}
