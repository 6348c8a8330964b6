//! One pool's discovery: from what its source lists to the snapshot's members.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use iris_config::provider::Update;
use iris_config::{Discovery, WorkerSource};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::dns;
use super::ranks::{RankedMember, Ranks};
use super::saved::SavedWorkers;
use crate::state::ServerState;
use crate::telemetry::Metrics;

/// Each change places every active tenant anew, so a burst of them is applied as one.
const CHANGE_GAP: Duration = Duration::from_millis(100);

/// Discovery ends when this is dropped.
pub struct PoolDiscovery {
    config: watch::Sender<Discovery>,
    _task: JoinSet<()>,
}

struct DiscoveryTask {
    server: Arc<ServerState>,
    sets: SavedWorkers,
    pool: String,
    ranks: Ranks,
    /// Where the workers in `ranks` were found.
    source: String,
    /// What the snapshot has been given.
    applied: Option<Vec<RankedMember>>,
}

impl PoolDiscovery {
    pub fn start(
        server: Arc<ServerState>,
        sets: SavedWorkers,
        pool: String,
        config: &Discovery,
    ) -> Self {
        let source = config.source.to_string();
        let ranks = sets.ranks(&pool, &source);
        let mut discovery = DiscoveryTask { server, sets, pool, ranks, source, applied: None };
        discovery.apply();
        let config = watch::Sender::new(config.clone());
        let mut task = JoinSet::new();
        let mut configs = config.subscribe();
        task.spawn(async move {
            loop {
                let config = configs.borrow_and_update().clone();
                tokio::select! {
                    () = discovery.follow(&config) => return,
                    changed = configs.changed() => if changed.is_err() { return },
                }
            }
        });
        Self { config, _task: task }
    }

    /// The workers stay until a new source answers.
    pub fn configure(&self, config: &Discovery) {
        if *self.config.borrow() != *config {
            self.config.send_replace(config.clone());
        }
    }
}

impl DiscoveryTask {
    async fn follow(&mut self, config: &Discovery) {
        let server = self.server.clone();
        let (sender, mut updates) = mpsc::channel(1);
        let mut source = pin!(follow_source(&server.telemetry.metrics, &config.source, sender));
        let mut is_stale = true;
        let mut next_change = Instant::now();
        loop {
            let expiry = self.ranks.next_expiry().map(|until| until.since(server.clock.now()));
            tokio::select! {
                () = &mut source => return,
                Some(update) = updates.recv() => {
                    let is_down = |member: &_| server.snapshots.has_lost(&self.pool, member);
                    self.ranks.update(update, server.clock.now(), config.grace, is_down);
                    self.source = config.source.to_string();
                    is_stale = true;
                }
                () = sleep_until(next_change), if is_stale => {
                    self.apply();
                    is_stale = false;
                    next_change = Instant::now() + CHANGE_GAP;
                }
                () = sleep(expiry.unwrap_or_default()), if expiry.is_some() => {
                    self.ranks.expire(server.clock.now());
                    is_stale = true;
                }
            }
        }
    }

    fn apply(&mut self) {
        self.ranks.expire(self.server.clock.now());
        let Some(entries) = self.ranks.entries() else { return };
        let entries: Vec<_> = entries.cloned().collect();
        self.sets.put(&self.pool, &self.source, &entries);
        if self.applied.as_ref() != Some(&entries) {
            let members = entries.iter().map(|entry| entry.member.clone()).collect();
            self.server.snapshots.set_members(&self.pool, members);
            let vanished = entries.iter().filter(|entry| entry.until.is_some()).count();
            let workers = entries.len() - vanished;
            tracing::info!(pool = self.pool, workers, vanished, "discovered workers");
            self.applied = Some(entries);
        }
    }
}

async fn follow_source(metrics: &Metrics, source: &WorkerSource, updates: mpsc::Sender<Update>) {
    match source {
        WorkerSource::Dns(config) => dns::follow(metrics, config, updates).await,
        #[cfg(feature = "kubernetes")]
        WorkerSource::Service(service) => {
            super::kubernetes::follow(metrics, service, updates).await
        }
        // No config with one is accepted.
        #[cfg(not(feature = "kubernetes"))]
        WorkerSource::Service(_) => {}
    }
}
