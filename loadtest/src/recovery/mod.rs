//! What restarts, changes, crashes and damage cost.

mod continuity;
mod durability;
mod restart;

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
pub use continuity::Continuity;
pub use durability::Durability;
pub use restart::Restart;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::backend;
use crate::http::Connection;
use crate::proxy::{Program, Proxy, iris_config};

const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// A router before 4 layers of 8 workers, with no tenants yet.
struct Harness {
    router: Proxy,
    layers: Vec<Vec<SocketAddr>>,
}

impl Harness {
    /// `top` holds top-level keys, and `listener` those of the listener.
    async fn start(iris: &Path, top: &str, listener: &str) -> Result<Self> {
        let mut layers = vec![Vec::new(); 4];
        for number in 0..32 {
            layers[number % 4].push(backend::start().await?);
        }
        let router =
            Program::Iris(iris).start(|address| config(address, &layers, top) + listener).await?;
        Ok(Self { router, layers })
    }

    /// Waits until `/v1/config` shows something.
    async fn wait_until(&self, what: &str, shows: impl Fn(&Value) -> bool) -> Result<Value> {
        let began = Instant::now();
        while began.elapsed() < WAIT_LIMIT {
            match self.router.admin("/v1/config").await {
                Ok(state) if shows(&state) => return Ok(state),
                _ => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
        bail!("gave up waiting until {what}")
    }
}

fn config(address: SocketAddr, layers: &[Vec<SocketAddr>], top: &str) -> String {
    iris_config(
        address,
        0,
        layers,
        &format!("seed = 'recovery'\ntenancy = {{}}\npools.web.worker_capacity = 64\n{top}"),
    )
}

/// A POST, which nobody may send again.
async fn post(
    connection: &mut Connection<impl AsyncRead + AsyncWrite + Unpin>,
    host: &str,
) -> Result<u16> {
    let request = format!("POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: 0\r\n\r\n");
    connection.exchange(request.as_bytes()).await
}

fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1e3
}
