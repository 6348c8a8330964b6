//! Whether this process may change the store.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct PauseState {
    /// Another process is about to have the store, or still has it.
    is_paused: AtomicBool,
    /// The background threads must end.
    is_closed: AtomicBool,
}

impl PauseState {
    pub(super) fn is_paused(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    pub(super) fn pause(&self) {
        self.is_paused.store(true, Relaxed);
    }

    pub(super) fn resume(&self) {
        self.is_paused.store(false, Relaxed);
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    /// Sleeps for `span`, and then for as long as changes are paused. Returns whether to go on.
    pub(super) fn wait(&self, span: Duration) -> bool {
        sleep(span);
        while self.is_paused() && !self.is_closed.load(Relaxed) {
            sleep(POLL);
        }
        !self.is_closed.load(Relaxed)
    }
}
