//! Whether this process serves, or is on its way out.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Serving,
    /// Another process serves on the same sockets, and this one finishes what it has.
    Succeeded,
    Stopping,
}

pub struct Lifecycle {
    stage: watch::Sender<Stage>,
    /// Repeats what `stage` says, so that a request can ask without a lock.
    is_draining: AtomicBool,
}

impl Lifecycle {
    pub(super) fn new() -> Self {
        Self { stage: watch::Sender::new(Stage::Serving), is_draining: AtomicBool::new(false) }
    }

    pub fn stage(&self) -> Stage {
        *self.stage.borrow()
    }

    pub fn start_draining(&self, stage: Stage) {
        debug_assert!(stage != Stage::Serving);
        self.is_draining.store(true, Relaxed);
        self.stage.send_replace(stage);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub async fn until_draining(&self) {
        let _ = self.stage.subscribe().wait_for(|&stage| stage != Stage::Serving).await;
    }
}
