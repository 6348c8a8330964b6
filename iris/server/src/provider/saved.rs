//! Every pool's last good set of workers, between discovery and the state folder.

use std::sync::Arc;

use iris_config::provider::Member;
use iris_config::time::{parse_timestamp, timestamp};
use iris_core::Readiness;
use tokio::sync::watch;

use super::ranks::{RankedMember, Ranks};
use crate::state::{LifecycleStage, Saver, ServerState};
use crate::store::StateDir;
use crate::store::members::{self as stored, Saved};

#[derive(Clone)]
pub struct SavedWorkers(watch::Sender<Saved>);

impl SavedWorkers {
    /// Discovery can find it all again, so a bad file is no reason not to start.
    pub fn load(state_dir: &StateDir) -> Self {
        let saved = state_dir.load_members().inspect_err(|error| {
            tracing::error!(%error, "starting without the workers saved in members.json");
        });
        Self(watch::Sender::new(saved.unwrap_or_default()))
    }

    /// Workers that were found elsewhere are not this pool's.
    pub fn ranks(&self, pool: &str, source: &str) -> Ranks {
        let sets = self.0.borrow();
        let set = sets.get(pool).filter(|set| set.source == source);
        set.map(|set| Ranks::restored(set.workers.iter().filter_map(read))).unwrap_or_default()
    }

    pub fn put(&self, pool: &str, source: &str, entries: &[RankedMember]) {
        let workers = entries.iter().map(write).collect();
        let set = stored::StoredPool { source: source.to_owned(), workers };
        self.0.send_if_modified(|sets| sets.insert(pool.to_owned(), set.clone()) != Some(set));
    }

    pub fn retain(&self, keep: impl Fn(&str) -> bool) {
        self.0.send_if_modified(|sets| sets.extract_if(.., |name, _| !keep(name)).count() > 0);
    }

    /// Until another process takes over the file.
    pub fn keep_saved(&self, server: Arc<ServerState>) -> impl Future<Output = ()> + use<> {
        let saver = Saver::new("cannot save the discovered workers in state_dir");
        let mut sets = self.0.subscribe();
        async move {
            while sets.changed().await.is_ok()
                && server.lifecycle.stage() != LifecycleStage::Replaced
            {
                let server = server.clone();
                let saved = sets.borrow_and_update().clone();
                if !saver.attempt(move || server.state_dir.save_members(&saved)).await {
                    sets.mark_changed();
                }
            }
        }
    }
}

fn write(entry: &RankedMember) -> stored::StoredWorker {
    let Member { layer, id, address, readiness } = entry.member.clone();
    let readiness = match readiness {
        Readiness::Ready => stored::StoredReadiness::Ready,
        Readiness::Unready => stored::StoredReadiness::Unready,
        Readiness::Terminating => stored::StoredReadiness::Terminating,
    };
    stored::StoredWorker { layer, id, address, readiness, until: entry.until.map(timestamp) }
}

fn read(worker: &stored::StoredWorker) -> Option<RankedMember> {
    let stored::StoredWorker { layer, id, address, readiness, until } = worker.clone();
    let readiness = match readiness {
        stored::StoredReadiness::Ready => Readiness::Ready,
        stored::StoredReadiness::Unready => Readiness::Unready,
        stored::StoredReadiness::Terminating => Readiness::Terminating,
    };
    let until = if let Some(text) = until { Some(parse_timestamp(&text)?) } else { None };
    Some(RankedMember { member: Member { layer, id, address, readiness }, until })
}
