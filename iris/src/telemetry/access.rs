//! One line for each request or relayed connection.

use std::fs::File;
use std::io::{self, Write as _};
use std::path::Path;

use serde::Serialize;
use serde_json::Value;
use tracing_appender::non_blocking::{NonBlocking, WorkerGuard};

use super::log::in_background;
use crate::config::{Log, LogFormat};

#[derive(Serialize)]
pub struct Entry<'a> {
    pub time: String,
    pub client: &'a str,
    pub protocol: &'a str,
    pub id: Option<&'a str>,
    pub method: Option<&'a str>,
    pub host: Option<&'a str>,
    pub path: Option<&'a str>,
    pub status: Option<u16>,
    pub tenant: Option<&'a str>,
    pub pool: Option<&'a str>,
    pub layer: Option<&'a str>,
    pub worker: Option<&'a str>,
    pub attempts: usize,
    pub reason: &'a str,
    pub rule: Option<&'a str>,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub duration_ms: f64,
}

pub struct AccessLog {
    format: LogFormat,
    queue: NonBlocking,
}

impl AccessLog {
    /// Dropping the guard flushes the log.
    pub fn open(path: &Path, format: LogFormat) -> io::Result<(Self, WorkerGuard)> {
        let (queue, guard) = if path == Log::STDOUT {
            in_background(io::stdout())
        } else {
            in_background(File::options().create(true).append(true).open(path)?)
        };
        Ok((Self { format, queue }, guard))
    }

    /// Never waits: with the queue full, the line is dropped and counted.
    pub fn write(&self, entry: &Entry<'_>) {
        let line = match self.format {
            LogFormat::Json => serde_json::to_string(entry),
            LogFormat::Text => serde_json::to_value(entry).map(|entry| as_pairs(&entry)),
        };
        if let Ok(line) = line {
            let _ = self.queue.clone().write_all((line + "\n").as_bytes());
        }
    }

    pub fn dropped_lines(&self) -> u64 {
        self.queue.error_counter().dropped_lines() as u64
    }
}

/// `key=value` pairs. Text that could pass for another pair or line is quoted as in JSON.
fn as_pairs(entry: &Value) -> String {
    let is_plain = |b: u8| b.is_ascii_graphic() && !b"\"=\\".contains(&b);
    let pairs = entry.as_object().into_iter().flatten().filter_map(|(key, value)| match value {
        Value::Null => None,
        Value::String(text) if text.bytes().all(is_plain) => Some(format!("{key}={text}")),
        _ => Some(format!("{key}={value}")),
    });
    pairs.collect::<Vec<_>>().join(" ")
}
