//! One line for each request or relayed connection.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use iris_config::{Log, LogFormat};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tracing_appender::non_blocking::{NonBlocking, WorkerGuard};

use super::log::in_background;

#[derive(Serialize)]
pub struct AccessLogLine<'a> {
    pub time: String,
    pub client: &'a str,
    pub protocol: &'a str,
    pub id: Option<&'a str>,
    pub method: Option<&'a str>,
    pub host: Option<&'a str>,
    pub path: Option<&'a str>,
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc_status: Option<u8>,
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

/// Where lines go.
pub type Sink = Box<dyn Write + Send>;

/// It outlives reloads, which only change its sink.
#[derive(Default)]
pub struct AccessLog {
    /// Started when it is first needed.
    queue: OnceLock<NonBlocking>,
    flush: Mutex<Option<WorkerGuard>>,
    next: Arc<Mutex<Option<Sink>>>,
}

/// Takes over a new sink between two lines, so that nobody waits for one that is stuck.
struct Switch {
    current: Sink,
    next: Arc<Mutex<Option<Sink>>>,
}

impl Write for Switch {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(next) = self.next.lock().take() {
            self.current = next;
        }
        self.current.write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.current.flush()
    }
}

impl AccessLog {
    pub fn open(path: &Path) -> io::Result<Sink> {
        Ok(match path == Log::STDOUT {
            true => Box::new(io::stdout()),
            false => Box::new(File::options().create(true).append(true).open(path)?),
        })
    }

    pub fn switch_to(&self, sink: Sink) {
        *self.next.lock() = Some(sink);
        self.queue.get_or_init(|| {
            let switch = Switch { current: Box::new(io::sink()), next: self.next.clone() };
            let (queue, guard) = in_background(switch);
            *self.flush.lock() = Some(guard);
            queue
        });
    }

    /// Writes out what is queued. Later lines are dropped.
    pub fn close(&self) {
        self.flush.lock().take();
    }

    /// Never waits: with the queue full, the line is dropped and counted.
    pub fn write(&self, entry: &AccessLogLine<'_>, format: LogFormat) {
        let line = match format {
            LogFormat::Json => serde_json::to_string(entry),
            LogFormat::Text => serde_json::to_value(entry).map(|entry| as_pairs(&entry)),
        };
        if let (Ok(line), Some(queue)) = (line, self.queue.get()) {
            let _ = queue.clone().write_all((line + "\n").as_bytes());
        }
    }

    pub fn dropped_lines(&self) -> u64 {
        self.queue.get().map_or(0, |queue| queue.error_counter().dropped_lines() as u64)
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
