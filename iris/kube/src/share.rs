//! Sharing quarantines through a ConfigMap.

use std::time::Duration;

use iris_config::ObjectName;
use iris_config::provider::QuarantineUpdate;
use iris_core::Time;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::PostParams;
use kube::runtime::watcher;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};

use crate::Statuses;
use crate::client::{self, MAX_PAUSE, REQUEST_TIMEOUT};
use crate::shared_state::SharedState;
use crate::watch::Watch;

/// However many verdicts tenants provoke, a router writes no more often than this.
const WRITE_GAP: Duration = Duration::from_millis(500);

/// The ConfigMap as last seen, and the connection that it came by.
type Seen = Option<(Api<ConfigMap>, ConfigMap)>;

/// The router's side of the sharing.
pub struct Exchange {
    /// The router's own quarantines and releases.
    pub outgoing: mpsc::Receiver<QuarantineUpdate>,
    /// Those of other routers, to be put in force.
    pub incoming: mpsc::Sender<Vec<QuarantineUpdate>>,
    /// The names of the router's pools. A new one gets the quarantines that it has missed.
    pub pools: watch::Receiver<Vec<String>>,
    pub now: Box<dyn Fn() -> Time + Send + Sync>,
}

pub async fn share_quarantines(name: &ObjectName, router: Exchange, statuses: Statuses) {
    let (sender, receiver) = watch::channel(None);
    tokio::join!(read(name, sender, &statuses), exchange(name, router, receiver, &statuses));
}

async fn read(name: &ObjectName, seen: watch::Sender<Seen>, statuses: &Statuses) {
    // The Role can grant a list of one object only if the request names it like this.
    let only = watcher::Config::default().fields(&format!("metadata.name={}", name.name));
    let mut watch = Watch::<ConfigMap>::new(name.namespace.clone(), only, statuses.clone());
    loop {
        watch.changed().await;
        let map = watch.objects.get(&name.name).cloned();
        if map.is_none() {
            let _ = statuses.send(Err("it does not exist: create it, empty".to_owned())).await;
        }
        seen.send_replace(watch.api().zip(map));
    }
}

async fn exchange(
    name: &ObjectName,
    router: Exchange,
    mut seen: watch::Receiver<Seen>,
    statuses: &Statuses,
) {
    let Exchange { mut outgoing, incoming, mut pools, now } = router;
    let mut known_pools = pools.borrow_and_update().clone();
    let mut state = SharedState::default();
    let mut pauses = client::pauses();

    // What the next write would replace. After a write, there is none until the watch brings it.
    let mut base: Seen = None;
    let mut next_write = Instant::now();
    loop {
        tokio::select! {
            // The router's own come first, or an older shared one could undo them for a moment.
            biased;
            Some(update) = outgoing.recv() => state.add(update),
            Ok(()) = seen.changed() => {
                base = seen.borrow_and_update().clone();
                let data = base.as_mut().and_then(|(_, map)| map.data.take()).unwrap_or_default();
                let _ = incoming.send(state.update(&data, now())).await;
            }
            Ok(()) = pools.changed() => {
                let missed = state.quarantines().filter(|shared| !known_pools.contains(&shared.pool));
                let missed = missed.cloned().collect();
                known_pools = pools.borrow_and_update().clone();
                let _ = incoming.send(missed).await;
            }
            () = sleep_until(next_write), if base.is_some() && state.has_pending() => {
                let (Some(data), Some((api, map))) = (state.draft(now()), &base) else { continue };
                let draft = ConfigMap { data: Some(data), ..map.clone() };
                let written = write(api, &name.name, &draft).await;
                let mut pause = WRITE_GAP;
                match written {
                    Ok(()) => base = None,
                    Err(_) => pause = pause.max(pauses.next().unwrap_or(MAX_PAUSE)),
                }
                next_write = Instant::now() + pause;
                let _ = statuses.send(written).await;
            }
        }
    }
}

/// Losing to another router's write is no failure: the watch brings that one, to build on.
async fn write(api: &Api<ConfigMap>, name: &str, map: &ConfigMap) -> Result<(), String> {
    let written = timeout(REQUEST_TIMEOUT, api.replace(name, &PostParams::default(), map)).await;
    match written.map_err(client::describe_timeout)? {
        Err(kube::Error::Api(status)) if status.is_conflict() => Ok(()),
        written => written.map(drop).map_err(client::describe),
    }
}
