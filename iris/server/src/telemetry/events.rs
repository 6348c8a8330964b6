//! What the router has decided and found lately, for the admin API and the webhook.

use std::collections::VecDeque;
use std::time::SystemTime;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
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
        let Self { pool, tenant, layer, worker, cause, generation, help, .. } = *self;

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
            // These are only counted and listed.
            EventKind::WorkerCrashed | EventKind::WorkerHung => {}
            kind => log!(kind = kind.name(), pool, tenant, generation, help, "{}", self.text),
        }
    }
}

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Event")]
pub struct EventRecord {
    /// Counts from 1 in each serving process.
    pub id: u64,
    #[schemars(extend("format" = "date-time"))]
    pub time: String,
    pub kind: EventKind,
    #[serde(skip_serializing_if = "String::is_empty")]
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
    /// One sentence. Under this name, chat services show it as it is.
    pub text: String,
}

#[derive(Default)]
pub struct EventLog {
    recent: Mutex<VecDeque<EventRecord>>,
    /// For one reader.
    pub fresh: Notify,
}

impl EventLog {
    pub(super) fn add(&self, event: NewEvent<'_>) {
        let mut recent = self.recent.lock();
        let id = recent.back().map_or(0, |last| last.id) + 1;
        if recent.len() == KEPT {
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
            text: event.text,
        });
        self.fresh.notify_one();
    }

    /// Oldest first.
    pub fn after(&self, id: u64, limit: usize) -> Vec<EventRecord> {
        self.recent.lock().iter().filter(|event| event.id > id).take(limit).cloned().collect()
    }
}
