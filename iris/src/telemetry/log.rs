//! The router's own log, on standard error.

use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::Layer as _;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt as _;

use crate::config::{Log, LogFormat, LogLevel};

/// Lines that may wait for a slow disk or pipe. Further ones are dropped.
const QUEUED_LINES: usize = 8192;

static PANICS: AtomicU64 = AtomicU64::new(0);

pub fn panics() -> u64 {
    PANICS.load(Relaxed)
}

/// Lines go through a thread of their own, so no writer ever waits. Dropping the guard flushes.
pub(super) fn in_background(sink: impl Write + Send + 'static) -> (NonBlocking, WorkerGuard) {
    let builder = NonBlockingBuilder::default().thread_name("iris-log");
    builder.buffered_lines_limit(QUEUED_LINES).lossy(true).finish(sink)
}

pub fn start_logging(config: &Log) -> WorkerGuard {
    let (writer, guard) = in_background(std::io::stderr());
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let lines = match config.format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let level = match config.level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    // Libraries log per frame, which would let a client flood the log.
    let ours = Targets::new().with_target("iris", level);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(ours),
    );

    std::panic::set_hook(Box::new(|panic| {
        static LINES: Throttle = Throttle::new();
        PANICS.fetch_add(1, Relaxed);
        if LINES.allows() {
            tracing::error!(%panic, "a task failed; this is a bug in IRIS");
        }
    }));
    guard
}

/// For a line that clients can provoke: lets one through now and then.
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    const PAUSE: Duration = Duration::from_secs(10);

    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn allows(&self) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|last| last.elapsed() >= Self::PAUSE);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}
