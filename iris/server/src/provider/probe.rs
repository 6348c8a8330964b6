//! Health probes: one task for each worker.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use iris_core::Probe;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::check::check;
use crate::state::{Endpoint, RuntimePool, ServerState};

/// Each wait is within this share of the interval, so that routers and workers fall out of step.
const JITTER: f64 = 0.2;

/// However often traffic asks for a probe, a worker gets no more than one in this time.
const MIN_GAP: Duration = Duration::from_millis(100);

/// How long the address behind a healthy worker's name is kept.
const NAME_LIFETIME: Duration = Duration::from_secs(5);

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
        let began = server.clock.now();
        if let Some((found, cause)) = Box::pin(check(server.clock, current, worker)).await {
            let is_timeout = matches!(found, Probe::Unanswered | Probe::Unreachable);
            if !(is_timeout && server.ticker.was_paused(began, server.clock.now())) {
                server.record_probe(current, worker, found, &cause);
            }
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
