//! Connects the channels of `iris-kube` to the router's state.

use std::future::pending;
use std::sync::Arc;

use iris_config::provider::Look;
use iris_config::{Kubernetes, ObjectName, Service};
use iris_kube::{Exchange, Statuses};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, spawn_blocking};

use super::errors::Trouble;
use crate::state::Fleet;

/// Follows `[kubernetes]`.
pub fn start(fleet: &Arc<Fleet>, tasks: &mut JoinSet<()>) {
    tasks.spawn(restart_on_change(fleet.clone(), |config| &config.service, count_routers));
    tasks.spawn(restart_on_change(fleet.clone(), |config| &config.config_map, share_quarantines));
}

pub async fn follow(fleet: &Fleet, service: &Service, updates: mpsc::Sender<Look>) {
    let (statuses, report) = reporter(fleet, format!("Service {}", service.name));
    tokio::join!(iris_kube::follow_workers(service, updates, statuses), report);
}

/// Runs a job, and starts it anew whenever a reload changes its key.
async fn restart_on_change<Job: Future<Output = ()>>(
    fleet: Arc<Fleet>,
    key: fn(&Kubernetes) -> &Option<ObjectName>,
    job: impl Fn(Arc<Fleet>, Option<ObjectName>) -> Job,
) {
    let mut plans = fleet.plans();
    loop {
        let name = key(&plans.borrow().config.kubernetes).clone();
        let run = async {
            job(fleet.clone(), name.clone()).await;
            pending().await
        };
        tokio::select! {
            () = run => {}
            changed = plans.wait_for(|plan| *key(&plan.config.kubernetes) != name) => {
                if changed.is_err() {
                    return;
                }
            }
        }
    }
}

async fn count_routers(fleet: Arc<Fleet>, service: Option<ObjectName>) {
    let Some(service) = service else { return fleet.set_routers(None) };
    let (statuses, report) = reporter(&fleet, format!("Service {service}"));
    let (sender, mut counts) = mpsc::channel(1);
    let apply = async {
        while let Some(routers) = counts.recv().await {
            fleet.set_routers(Some(routers));
            tracing::info!(routers, "counted the routers");
        }
    };
    tokio::join!(iris_kube::count_routers(&service, sender, statuses), apply, report);
}

async fn share_quarantines(fleet: Arc<Fleet>, name: Option<ObjectName>) {
    let Some(name) = name else { return };
    let (statuses, report) = reporter(&fleet, format!("ConfigMap {name}"));
    let (incoming, mut batches) = mpsc::channel(1);
    let mut plans = fleet.plans();
    let pool_names = || fleet.plan().pools.iter().map(|pool| pool.config.name.clone()).collect();
    let pools = watch::Sender::new(pool_names());
    let clock = fleet.clone();
    let exchange = Exchange {
        outgoing: fleet.rulings(),
        incoming,
        pools: pools.subscribe(),
        now: Box::new(move || clock.now()),
    };

    let follow_pools = async {
        while plans.changed().await.is_ok() {
            pools.send_replace(pool_names());
        }
    };
    let adopt = async {
        while let Some(batch) = batches.recv().await {
            // Loading the tenants must not delay probes on this thread.
            let fleet = fleet.clone();
            let _ = spawn_blocking(move || batch.iter().for_each(|one| fleet.adopt(one))).await;
        }
    };
    let share = iris_kube::share_quarantines(&name, exchange, statuses);
    tokio::join!(share, follow_pools, adopt, report);
}

/// A channel for a source's statuses, and the future that logs and counts them.
fn reporter(fleet: &Fleet, source: String) -> (Statuses, impl Future<Output = ()> + use<>) {
    let mut errors = Trouble::new(fleet, source);
    let (statuses, mut received): (Statuses, _) = mpsc::channel(1);
    let report = async move {
        while let Some(status) = received.recv().await {
            match status {
                Ok(()) => errors.passed(),
                Err(cause) => errors.failed(&cause),
            }
        }
    };
    (statuses, report)
}
