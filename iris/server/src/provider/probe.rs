//! Health probes: one task for each worker.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Version, header};
use http_body_util::Full;
use iris_config::{Address, ProbeKind, WorkerProtocol};
use iris_core::Probe;
use iris_wire::{grpc_health, load_report};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::net::{Fetched, fetch};
use crate::state::{Clock, DialError, Endpoint, Opener, RuntimePool, Security, ServerState};

/// Each wait is within this share of the interval, so that routers and workers fall out of step.
const JITTER: f64 = 0.2;

/// However often traffic asks for a probe, a worker gets no more than one in this time.
const MIN_GAP: Duration = Duration::from_millis(100);

/// How long the address behind a healthy worker's name is kept.
const NAME_LIFETIME: Duration = Duration::from_secs(5);

const MAX_BODY: usize = 16 * 1024;

/// Keeps a prober for each worker of the snapshot in force. Never returns.
pub async fn run(server: Arc<ServerState>) {
    let mut snapshots = server.snapshots.subscribe();
    let mut tasks = JoinSet::new();
    let mut probers = HashMap::<u64, AbortHandle>::new();
    loop {
        let mut earlier = std::mem::take(&mut probers);
        for pool in &snapshots.borrow_and_update().clone().pools {
            for worker in pool.routing.members() {
                let endpoint = &pool.endpoints[worker];
                let start = || {
                    tasks.spawn(watch(
                        server.clone(),
                        pool.config.name.clone(),
                        worker,
                        endpoint.clone(),
                    ))
                };
                probers.insert(
                    endpoint.serial,
                    earlier.remove(&endpoint.serial).unwrap_or_else(start),
                );
            }
        }
        earlier.values().for_each(AbortHandle::abort);
        while tasks.try_join_next().is_some() {}
        let _ = snapshots.changed().await;
    }
}

/// Returns once its worker has left.
async fn watch(
    server: Arc<ServerState>,
    pool: String,
    worker: usize,
    endpoint: Arc<Endpoint>,
) -> Option<()> {
    let mut snapshots = server.snapshots.subscribe();
    let mut resolved = Instant::now();
    let is_down = || endpoint.problem.lock().is_some();

    loop {
        let snapshot = snapshots.borrow_and_update().clone();
        let is_ours = |pool: &&RuntimePool| {
            pool.endpoints.get(worker).is_some_and(|e| e.serial == endpoint.serial)
        };
        let current = snapshot.pool(&pool).filter(is_ours)?;
        let probing = &current.config.probing;
        if is_down() || resolved.elapsed() >= NAME_LIFETIME {
            let _ = timeout(probing.timeout, current.resolve(worker)).await;
            resolved = Instant::now();
        }
        if let Some((found, cause)) = Box::pin(probe(server.clock, current, worker)).await {
            server.record_probe(current, worker, found, &cause);
        }
        endpoint.probed.store(true, Relaxed);
        drop(snapshot);

        let probed = Instant::now();
        let stretch = 1.0 + JITTER * (2.0 * fastrand::f64() - 1.0);
        // A reload may change the interval, but is no reason to probe.
        let due = async {
            let interval =
                || server.snapshots.current().pool(&pool).map(|pool| pool.config.probing.interval);
            while let Some(interval) = interval() {
                if timeout_at(probed + interval.mul_f64(stretch), snapshots.changed())
                    .await
                    .is_err()
                {
                    break;
                }
            }
        };
        let asked = async {
            sleep(MIN_GAP).await;
            endpoint.probe_now.notified().await;
            // An early probe may take a worker out, but must not bring it back.
            if is_down() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            () = due => {}
            () = asked => {}
        }
    }
}

/// `None` if the probe tells nothing about the worker.
async fn probe(clock: Clock, pool: &RuntimePool, worker: usize) -> Option<(Probe, String)> {
    let dialled = pool.dial(worker, Default::default, Security::OfPool, Opener::Either).await;
    let is_heard_from = pool.endpoints[worker].heard_from.swap(false, Relaxed);
    let stream = match dialled {
        Ok(stream) => stream,
        Err(DialError::Exhausted(_)) => return None,
        // Tenants can fill its queue of connections.
        Err(DialError::TimedOut) if is_heard_from => return None,
        Err(error @ DialError::Refused) => return Some((Probe::Refused, error.to_string())),
        Err(error @ (DialError::Busy | DialError::HandshakeTimedOut)) => {
            return Some((Probe::Unanswered, error.to_string()));
        }
        Err(error) => return Some((Probe::Failed, error.to_string())),
    };

    let probing = &pool.config.probing;
    let Some(request) = request(pool, worker) else { return Some((Probe::Passed, String::new())) };
    let verdict = async {
        let request = request.map_err(|error| error.to_string())?;
        let answer = fetch(stream, request, MAX_BODY).await.map_err(|error| error.to_string())?;
        if let Some(utilization) = load_report::utilization_in(&answer.fields) {
            pool.routing.workers()[worker].report_load(utilization, clock.now());
        }
        check_answer(&probing.kind, &answer)
    };
    Some(match timeout(probing.timeout, verdict).await {
        Ok(Ok(())) => (Probe::Passed, String::new()),
        Ok(Err(cause)) => (Probe::Failed, format!("probe failed: {cause}")),
        Err(_) if is_heard_from => return None,
        Err(_) => (Probe::Unanswered, "no answer to the probe in time".to_owned()),
    })
}

/// `None` for a probe that only connects.
fn request(pool: &RuntimePool, worker: usize) -> Option<http::Result<Request<Full<Bytes>>>> {
    let config = &pool.config;
    let request = Request::builder().header(header::USER_AGENT, "iris-probe");
    let (request, path, body) = match &config.probing.kind {
        ProbeKind::Connect => return None,
        ProbeKind::Http { path } => (request, path.as_str(), Vec::new()),
        ProbeKind::Grpc { service } => {
            let request = request.method("POST").header(header::TE, "trailers");
            let request = request.header(header::CONTENT_TYPE, "application/grpc");
            (request, grpc_health::PATH, grpc_health::request(service))
        }
    };

    let host =
        config.probing.host.clone().unwrap_or_else(|| match &pool.endpoints[worker].address {
            Address::Unix { .. } => "localhost".to_owned(),
            address => address.to_string(),
        });
    let request = match config.protocol {
        WorkerProtocol::Http1 => {
            request.uri(path).header(header::HOST, host).header(header::CONNECTION, "close")
        }
        WorkerProtocol::Http2 => {
            let scheme = if config.tls.is_some() { "https" } else { "http" };
            request.uri(format!("{scheme}://{host}{path}")).version(Version::HTTP_2)
        }
    };
    Some(request.body(body.into()))
}

fn check_answer(kind: &ProbeKind, answer: &Fetched) -> Result<(), String> {
    if !(answer.status.is_success() || answer.status.is_redirection()) {
        return Err(format!("status {}", answer.status.as_u16()));
    }
    if !matches!(kind, ProbeKind::Grpc { .. }) {
        return Ok(());
    }
    match answer.fields.get("grpc-status").and_then(|status| status.to_str().ok()?.parse().ok()) {
        Some(0u8) if grpc_health::is_serving(&answer.body) => Ok(()),
        Some(0) => Err("not serving".to_owned()),
        Some(status) => Err(format!("grpc-status {status}")),
        None => Err("not a gRPC answer".to_owned()),
    }
}
