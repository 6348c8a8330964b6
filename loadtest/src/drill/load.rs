//! Open-loop clients: each request leaves at its time, whatever became of the others, and is never retried.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use iris_core::Time;
use iris_core::sim::{Arrival, RequestResult};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_rustls::TlsConnector;

use super::catalog::DrillSpec;
use crate::http::Connection;
use crate::proxy::host;

/// Well under any proxy's own time for idle connections.
const KEEP: Duration = Duration::from_secs(10);

/// HTTP clients keep their connections. Through passthrough each request has its own, since the
/// worker is chosen per connection.
struct DrillClient {
    proxy: SocketAddr,
    tls: Option<TlsConnector>,
    /// By their client, with the time of their last use, newest last.
    idle: Mutex<HashMap<Ipv4Addr, Vec<(Instant, Connection)>>>,
}

/// Latency counts from when a request was due, so a late start hides nothing.
pub async fn play(
    spec: &DrillSpec,
    proxy: SocketAddr,
    tls: Option<TlsConnector>,
    start: Instant,
) -> Vec<(Arrival, RequestResult)> {
    let client = Arc::new(DrillClient { proxy, tls, idle: Mutex::default() });
    let mut requests = JoinSet::new();
    let mut endings = Vec::new();
    for (id, arrival) in spec.scenario.arrivals().enumerate() {
        let due = start + arrival.at.since(Time::ZERO);
        let timeout = if arrival.is_extra { spec.culprit_timeout } else { spec.scenario.deadline };
        sleep_until(due).await;
        let client = client.clone();
        requests.spawn(async move {
            let answer = timeout_at(due + timeout, client.send(id, arrival)).await;
            let (status, body) = answer.ok().and_then(Result::ok).unwrap_or_default();
            (
                arrival,
                RequestResult {
                    is_good: status == 200,
                    latency: due.elapsed(),
                    worker: worker_of(&body),
                },
            )
        });
        endings.extend(std::iter::from_fn(|| requests.try_join_next()).flatten());
    }
    endings.extend(requests.join_all().await);
    endings
}

impl DrillClient {
    async fn send(&self, id: usize, arrival: Arrival) -> Result<(u16, Vec<u8>)> {
        let request = request(id, arrival);
        if let Some(tls) = &self.tls {
            let socket = self.dial(arrival.client).await?;
            // Closed with a reset, connections do not pile up in the kernel's tables.
            socket.set_zero_linger()?;
            let stream = Box::pin(tls.connect(host(arrival.tenant).try_into()?, socket)).await?;
            return Connection::new(Box::new(stream)).fetch(request.as_bytes()).await;
        }
        let kept = self.idle.lock().await.entry(arrival.client).or_default().pop();
        let kept = kept.filter(|(used, _)| used.elapsed() < KEEP);
        let mut connection = match kept {
            Some((_, connection)) => connection,
            None => Connection::new(self.dial(arrival.client).await?),
        };
        let answer = connection.fetch(request.as_bytes()).await?;
        if !connection.is_closing {
            self.idle
                .lock()
                .await
                .entry(arrival.client)
                .or_default()
                .push((Instant::now(), connection));
        }
        Ok(answer)
    }

    async fn dial(&self, client: Ipv4Addr) -> Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.bind((client, 0).into())?;
        Ok(socket.connect(self.proxy).await?)
    }
}

fn worker_of(body: &[u8]) -> Option<usize> {
    str::from_utf8(body).ok()?.strip_prefix("{\"worker\":\"")?.split('"').next()?.parse().ok()
}

fn request(id: usize, arrival: Arrival) -> String {
    let rest = if arrival.is_post { "Content-Length: 2\r\n\r\n{}" } else { "\r\n" };
    let host = host(arrival.tenant);
    format!("{} {} HTTP/1.1\r\nHost: {host}\r\n{rest}", arrival.method(), arrival.target(id))
}
