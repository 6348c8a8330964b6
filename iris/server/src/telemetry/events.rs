//! What the router has decided and found lately, for the admin API and the webhook.

use std::collections::VecDeque;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

const KEPT: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Event {
    /// Counts from 1 in each run of the router.
    pub id: u64,
    pub time: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// One sentence. Under this name, chat services show it as it is.
    pub text: String,
}

#[derive(Default)]
pub struct Events {
    recent: Mutex<VecDeque<Event>>,
    /// For one reader.
    pub fresh: Notify,
}

impl Events {
    pub fn add(&self, event: Event) {
        let mut recent = self.recent.lock();
        let id = recent.back().map_or(0, |last| last.id) + 1;
        if recent.len() == KEPT {
            recent.pop_front();
        }
        let time = super::timestamp(SystemTime::now());
        recent.push_back(Event { id, time, ..event });
        self.fresh.notify_one();
    }

    /// Oldest first.
    pub fn after(&self, id: u64, limit: usize) -> Vec<Event> {
        self.recent.lock().iter().filter(|event| event.id > id).take(limit).cloned().collect()
    }
}
