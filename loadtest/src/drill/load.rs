//! Open-loop clients: each request leaves at its time, on a new connection, and is never retried.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use iris::internal::core::Time;
use iris::internal::core::sim::{Arrival, Effect, Ending};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use super::catalog::Plan;
use crate::http::{Connection, dial};
use crate::proxy::host;

/// Marks the fault's own requests in workers' logs.
pub const EXTRA: &str = "/extra/";

/// A certificate and key for all tenants' hosts, and a client that trusts it.
pub fn tls() -> Result<(String, TlsConnector)> {
    let made = rcgen::generate_simple_self_signed(["*.example.com".to_owned()])?;
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone())?;
    let config = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let config = config
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok((made.cert.pem() + &made.signing_key.serialize_pem(), Arc::new(config).into()))
}

/// Latency counts from when a request was due, so a late start hides nothing.
pub async fn play(
    plan: &Plan,
    proxy: SocketAddr,
    tls: Option<TlsConnector>,
    start: Instant,
) -> Vec<(Arrival, Ending)> {
    let mut requests = JoinSet::new();
    for (id, arrival) in plan.scenario.arrivals().enumerate() {
        let due = start + arrival.at.since(Time::ZERO);
        let patience =
            if arrival.is_extra { plan.culprit_patience } else { plan.scenario.deadline };
        sleep_until(due).await;
        let answer = timeout_at(due + patience, send(proxy, tls.clone(), id, arrival));
        requests.spawn(async move {
            let (status, worker) = answer.await.ok().and_then(Result::ok).unwrap_or_default();
            (arrival, Ending { is_good: status == 200, latency: due.elapsed(), worker })
        });
    }
    requests.join_all().await
}

/// Returns the status, and the worker that answered.
async fn send(
    proxy: SocketAddr,
    tls: Option<TlsConnector>,
    id: usize,
    arrival: Arrival,
) -> Result<(u16, Option<usize>)> {
    let query = match arrival.effect {
        Effect::Ordinary => String::new(),
        Effect::Slow(span) => format!("sleep={}ms", span.as_millis()),
        Effect::Error => "status=500".to_owned(),
        Effect::Crash => "crash".to_owned(),
        Effect::CrashLater(span) => format!("crash={}ms", span.as_millis()),
        Effect::Hang(span) => format!("hang={}ms", span.as_millis()),
    };
    let (method, rest) =
        if arrival.is_post { ("POST", "Content-Length: 2\r\n\r\n{}") } else { ("GET", "\r\n") };
    let (folder, host) = (if arrival.is_extra { EXTRA } else { "/" }, host(arrival.tenant));
    let request = format!("{method} {folder}{id}?{query} HTTP/1.1\r\nHost: {host}\r\n{rest}");
    let socket = dial(proxy).await?;
    match tls {
        Some(tls) => exchange(tls.connect(host.try_into()?, socket).await?, &request).await,
        None => exchange(socket, &request).await,
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: &str,
) -> Result<(u16, Option<usize>)> {
    let (status, body) = Connection::new(stream).fetch(request.as_bytes()).await?;
    let report = serde_json::from_slice::<serde_json::Value>(&body).ok();
    let worker = report.map(|report| report["worker"].as_str()?.parse().ok());
    Ok((status, worker.map(|worker| worker.context("an answer without a worker")).transpose()?))
}
