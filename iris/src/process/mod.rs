//! The serving process: its sockets, its threads, and its orderly end.

mod start;

use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tracing_appender::non_blocking::WorkerGuard;

pub use start::{Secrets, StartError};

use crate::fleet::Fleet;

/// A running router. Probes and the admin server run on the runtime that started it, and traffic
/// on threads of its own.
pub struct Server {
    pub fleet: Arc<Fleet>,
    /// As bound, in the order of the config.
    pub listeners: Vec<SocketAddr>,
    stop: watch::Sender<bool>,
    /// Each thread reports how many connections it cut at the deadline.
    threads: Vec<oneshot::Receiver<usize>>,
    _background: JoinSet<()>,
    _access_log: Option<WorkerGuard>,
    _state_lock: File,
}

impl Server {
    /// Stops accepting, and waits for open requests until `timeouts.drain` has passed.
    pub async fn drain(self) {
        self.fleet.start_draining();
        self.stop.send_replace(true);
        let mut cut = 0;
        for thread in self.threads {
            cut += thread.await.unwrap_or(0);
        }
        // A verdict of the last moments may not have been written yet.
        if let Err(error) = self.fleet.save_verdicts() {
            tracing::error!(%error, "cannot save verdicts in state_dir");
        }
        if cut > 0 {
            tracing::warn!(connections = cut, "closed connections that outlasted timeouts.drain");
        }
    }
}
