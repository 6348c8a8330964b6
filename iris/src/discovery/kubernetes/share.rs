//! Sharing quarantines through a ConfigMap.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ListParams, PostParams};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until, timeout};

use super::book::Book;
use super::client::{self, Backoff, PATIENCE};
use super::watch::Watch;
use crate::config::ObjectName;
use crate::discovery::trouble::Trouble;
use crate::fleet::{Fleet, Ruling};

/// However many verdicts tenants provoke, a router writes no more often than this.
const WRITE_GAP: Duration = Duration::from_millis(500);

/// The ConfigMap as last seen, and the connection that it came by.
type Seen = Option<(Api<ConfigMap>, ConfigMap)>;

pub async fn share_quarantines(fleet: &Arc<Fleet>, name: &ObjectName) {
    let (sender, receiver) = watch::channel(None);
    tokio::join!(read(fleet, name, sender), exchange(fleet, name, receiver));
}

async fn read(fleet: &Fleet, name: &ObjectName, seen: watch::Sender<Seen>) {
    // The Role can grant a list of one object only if the request names it like this.
    let only = ListParams::default().fields(&format!("metadata.name={}", name.name));
    let trouble = Trouble::new(fleet, format!("ConfigMap {name}"));
    let mut watch = Watch::<ConfigMap>::new(name.namespace.clone(), only, trouble);
    loop {
        watch.changed().await;
        let map = watch.objects.get(&name.name).cloned();
        if map.is_none() {
            watch.trouble.failed("it does not exist: create it, empty");
        }
        seen.send_replace(watch.api().zip(map));
    }
}

async fn exchange(fleet: &Arc<Fleet>, name: &ObjectName, mut seen: watch::Receiver<Seen>) {
    let (mut rulings, mut plans) = (fleet.rulings(), fleet.plans());
    let mut trouble = Trouble::new(fleet, format!("ConfigMap {name}"));
    let (mut book, mut backoff, mut pools) =
        (Book::default(), Backoff::default(), pool_names(fleet));
    // What the next write would replace. After a write, there is none until the watch brings it.
    let (mut base, mut next_write): (Seen, _) = (None, Instant::now());
    loop {
        tokio::select! {
            // Own rulings come first, or an older shared one could undo them for a moment.
            biased;
            Some(ruling) = rulings.recv() => book.add(ruling),
            Ok(()) = seen.changed() => {
                base = seen.borrow_and_update().clone();
                let data = base.as_mut().and_then(|(_, map)| map.data.take()).unwrap_or_default();
                adopt(fleet, book.update(&data, fleet.now())).await;
            }
            Ok(()) = plans.changed() => {
                let known = std::mem::replace(&mut pools, pool_names(fleet));
                let missed = book.quarantines().filter(|ruling| !known.contains(&ruling.pool));
                adopt(fleet, missed.cloned().collect()).await;
            }
            () = sleep_until(next_write), if base.is_some() && book.has_pending() => {
                let (Some(data), Some((api, map))) = (book.draft(fleet.now()), &base) else { continue };
                let draft = ConfigMap { data: Some(data), ..map.clone() };
                let pause = match write(api, &name.name, &draft).await {
                    Ok(()) => {
                        (base, backoff) = (None, Backoff::default());
                        trouble.passed();
                        WRITE_GAP
                    }
                    Err(cause) => {
                        trouble.failed(&cause);
                        WRITE_GAP.max(backoff.next())
                    }
                };
                next_write = Instant::now() + pause;
            }
        }
    }
}

/// Loading the tenants must not delay probes on this thread.
async fn adopt(fleet: &Arc<Fleet>, rulings: Vec<Ruling>) {
    if !rulings.is_empty() {
        let fleet = fleet.clone();
        let _ = spawn_blocking(move || rulings.iter().for_each(|ruling| fleet.adopt(ruling))).await;
    }
}

/// Losing to another router's write is no failure: the watch brings that one, to build on.
async fn write(api: &Api<ConfigMap>, name: &str, map: &ConfigMap) -> Result<(), String> {
    let written = timeout(PATIENCE, api.replace(name, &PostParams::default(), map)).await;
    match written.map_err(client::silence)? {
        Err(kube::Error::Api(status)) if status.is_conflict() => Ok(()),
        written => written.map(drop).map_err(client::describe),
    }
}

fn pool_names(fleet: &Fleet) -> Vec<String> {
    fleet.plan().pools.iter().map(|pool| pool.config.name.clone()).collect()
}
