//! All that is asked of the Kubernetes API: workers, the number of routers, and shared quarantines.

mod book;
mod client;
mod share;
mod slices;
mod watch;

use std::future::pending;
use std::sync::Arc;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use watch::{Change, Watch};

use super::ranks::Look;
use super::trouble::Trouble;
use crate::config::{Kubernetes, ObjectName, Service};
use crate::fleet::Fleet;

/// Follows `[kubernetes]`.
pub fn start(fleet: &Arc<Fleet>, tasks: &mut JoinSet<()>) {
    tasks.spawn(configured(
        fleet.clone(),
        |config| &config.service,
        |fleet, service| async move {
            match service {
                Some(service) => count_routers(&fleet, &service).await,
                None => fleet.set_routers(None),
            }
        },
    ));
    tasks.spawn(configured(
        fleet.clone(),
        |config| &config.config_map,
        |fleet, name| async move {
            if let Some(name) = name {
                share::share_quarantines(&fleet, &name).await;
            }
        },
    ));
}

/// Runs a job, and starts it anew whenever a reload changes its key.
async fn configured<Job: Future<Output = ()>>(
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

fn watch_service(fleet: &Fleet, service: &ObjectName) -> Watch<EndpointSlice> {
    let label = format!("kubernetes.io/service-name={}", service.name);
    let trouble = Trouble::new(fleet, format!("Service {service}"));
    Watch::new(service.namespace.clone(), ListParams::default().labels(&label), trouble)
}

/// Sends a look for every change: one that was skipped could be all that shows a graceful end.
pub async fn follow(fleet: &Fleet, service: &Service, looks: mpsc::Sender<Look>) {
    let (mut watch, mut after_gap) = (watch_service(fleet, &service.name), false);
    loop {
        after_gap |= matches!(watch.changed().await, Change::Listed);
        // Even a Service without pods has a slice.
        if watch.objects.is_empty() {
            tracing::warn!(service = %service.name, "there is no such Service, and so no workers");
        }
        match slices::workers(&watch.objects, service) {
            Ok(look) => {
                let _ = looks.send(Look { after_gap, ..look }).await;
                after_gap = false;
            }
            Err(cause) => {
                watch.trouble.failed(&cause);
                after_gap = true;
            }
        }
    }
}

async fn count_routers(fleet: &Fleet, service: &ObjectName) {
    let (mut watch, mut known) = (watch_service(fleet, service), None);
    loop {
        watch.changed().await;
        let routers = slices::count_serving(&watch.objects).max(1);
        if known.replace(routers) != Some(routers) {
            fleet.set_routers(Some(routers));
            tracing::info!(routers, "counted the routers");
        }
    }
}
