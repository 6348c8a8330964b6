//! Reloading when the config's files change. They are polled, which follows a mounted Secret's links.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ConfigManager;
use super::fingerprint::Fingerprint;
use crate::sys;

const MIN_INTERVAL: Duration = Duration::from_millis(400);
const MAX_INTERVAL: Duration = Duration::from_secs(10);
/// Polling takes no more than one part in this many of a core.
const CORE_SHARE: u32 = 50;
/// Changed files are read once they have stayed the same for this long.
const SETTLE_TIME: Duration = Duration::from_millis(100);
/// Files that never all settle are read all the same, after this long.
const MAX_SETTLE_TIME: Duration = Duration::from_secs(5);

pub struct FileWatcher {
    manager: Arc<ConfigManager>,
    /// The files that differed from the last scan at the previous poll.
    changed: Vec<Fingerprint>,
    reload_at: Option<Instant>,
}

impl FileWatcher {
    /// Its thread ends when the manager is closed.
    pub fn start(manager: Arc<ConfigManager>) -> io::Result<()> {
        sys::spawn_low_priority("iris-watch", move || {
            let reload_at = (!manager.is_reconciled()).then(Instant::now);
            Self { manager, changed: Vec::new(), reload_at }.run();
        })
    }

    fn run(mut self) {
        let mut wait = Duration::ZERO;
        while self.manager.pause.wait(wait) {
            self.reload_if_due();
            wait = self.poll();
        }
    }

    fn reload_if_due(&mut self) {
        let retry_at = self.manager.scanner.lock().retry_at;
        if self.reload_at.into_iter().chain(retry_at).any(|due| due <= Instant::now()) {
            self.reload_at = None;
            // What comes of it is logged there.
            let _ = self.manager.reconcile(false);
        }
    }

    /// Returns the time until the next poll.
    fn poll(&mut self) -> Duration {
        let began = Instant::now();
        let is_watching = self.manager.server.snapshots.current().config.reload.watch;
        let changed =
            if is_watching { self.manager.scanner.lock().changed_files() } else { Vec::new() };

        let earlier = std::mem::replace(&mut self.changed, changed);
        if self.changed.is_empty() {
            return (began.elapsed() * CORE_SHARE).clamp(MIN_INTERVAL, MAX_INTERVAL);
        }

        // A file that is being written has another fingerprint each time.
        let delay = if self.changed == earlier { Duration::ZERO } else { MAX_SETTLE_TIME };
        let due = Instant::now() + delay;
        self.reload_at = Some(self.reload_at.map_or(due, |sooner| sooner.min(due)));
        SETTLE_TIME
    }
}
