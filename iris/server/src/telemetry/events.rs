//! What the router has decided and found lately, for the admin API and the webhook.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use iris_core::Subject;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tracing::Level;

use super::EventKind;

const KEPT: usize = 1000;

/// An event on its way to [`Telemetry::emit`](super::Telemetry::emit).
#[must_use]
pub struct NewEvent<'a> {
    kind: EventKind,
    level: Level,
    text: String,
    pool: Option<&'a str>,
    tenant: Option<&'a str>,
    layer: Option<&'a str>,
    worker: Option<&'a str>,
    pattern: Option<&'a str>,
    client: Option<String>,
    // Only the log shows these.
    cause: Option<&'a str>,
    generation: Option<u64>,
    help: Option<&'a str>,
}

impl<'a> NewEvent<'a> {
    pub fn new(kind: EventKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            level: kind.level(),
            text: text.into(),
            pool: None,
            tenant: None,
            layer: None,
            worker: None,
            pattern: None,
            client: None,
            cause: None,
            generation: None,
            help: None,
        }
    }

    pub fn pool(self, pool: &'a str) -> Self {
        Self { pool: Some(pool), ..self }
    }

    pub fn tenant(self, tenant: impl Into<Option<&'a str>>) -> Self {
        Self { tenant: tenant.into(), ..self }
    }

    pub fn subject(self, subject: &'a Subject) -> Self {
        Self {
            tenant: subject.tenant.as_deref(),
            pattern: subject.pattern.as_ref().map(|pattern| pattern.as_str()),
            client: subject.client.map(|client| client.to_string()),
            ..self
        }
    }

    pub fn worker(self, layer: &'a str, id: &'a str) -> Self {
        Self { layer: Some(layer), worker: Some(id), ..self }
    }

    pub fn cause(self, cause: &'a str) -> Self {
        Self { cause: Some(cause), ..self }
    }

    pub fn generation(self, generation: u64) -> Self {
        Self { generation: Some(generation), ..self }
    }

    pub fn help(self, help: Option<&'a str>) -> Self {
        Self { help, ..self }
    }

    /// In place of its kind's usual level.
    pub fn level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    pub(super) fn kind(&self) -> EventKind {
        self.kind
    }

    pub(super) fn log(&self) {
        let Self { pool, tenant, layer, worker, pattern, cause, generation, help, .. } = *self;
        let client = self.client.as_deref();

        // `tracing` takes a level only as a constant. It leaves out the fields that are `None`.
        macro_rules! log {
            ($($line:tt)*) => {
                match self.level {
                    Level::ERROR => tracing::error!($($line)*),
                    Level::WARN => tracing::warn!($($line)*),
                    _ => tracing::info!($($line)*),
                }
            };
        }

        match self.kind {
            EventKind::WorkerDown => log!(pool, layer, worker, cause, "worker is down"),
            EventKind::WorkerUp => log!(pool, layer, worker, "worker is back"),
            EventKind::WorkerDrained => log!(pool, worker, "worker was drained"),
            EventKind::WorkerUndrained => log!(pool, worker, "worker was undrained"),
            kind => log!(
                kind = kind.name(),
                pool,
                tenant,
                pattern,
                client,
                generation,
                help,
                "{}",
                self.text
            ),
        }
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Event")]
pub struct EventRecord {
    /// Counts from 1, and goes on after a restart.
    pub id: u64,
    #[schemars(extend("format" = "date-time"))]
    pub time: String,
    pub kind: EventKind,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub tenant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub layer: Option<String>,
    /// Its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub worker: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub pattern: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub client: Option<String>,
    /// One sentence. Under this name, chat services show it as it is.
    pub text: String,
}

#[derive(Default)]
pub struct EventLog {
    recent: Mutex<VecDeque<EventRecord>>,
    /// The id of the newest that an earlier process made.
    restored: AtomicU64,
    /// For one reader.
    pub fresh: Notify,
}

impl EventLog {
    pub(super) fn add(&self, event: NewEvent<'_>) {
        let mut recent = self.recent.lock();
        let id = recent.back().map_or(0, |last| last.id).saturating_add(1);
        if recent.len() >= KEPT {
            recent.pop_front();
        }

        recent.push_back(EventRecord {
            id,
            time: super::timestamp(SystemTime::now()),
            kind: event.kind,
            pool: event.pool.unwrap_or_default().to_owned(),
            tenant: event.tenant.map(str::to_owned),
            layer: event.layer.map(str::to_owned),
            worker: event.worker.map(str::to_owned),
            pattern: event.pattern.map(str::to_owned),
            client: event.client,
            text: event.text,
        });
        self.fresh.notify_one();
    }

    /// Call it before the first event.
    pub fn restore(&self, mut events: Vec<EventRecord>) {
        events.sort_by_key(|event| event.id);
        events.drain(..events.len().saturating_sub(KEPT));
        self.restored.store(events.last().map_or(0, |last| last.id), Relaxed);
        *self.recent.lock() = events.into();
    }

    pub fn last_restored(&self) -> u64 {
        self.restored.load(Relaxed)
    }

    /// Oldest first.
    pub fn after(&self, id: u64, limit: usize) -> Vec<EventRecord> {
        self.recent.lock().iter().filter(|event| event.id > id).take(limit).cloned().collect()
    }
}
