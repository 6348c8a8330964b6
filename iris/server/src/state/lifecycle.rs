//! Whether this process serves, or is on its way out.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LifecycleStage {
    Serving,
    /// Another process serves on the same sockets, and this one finishes what it has.
    Replaced,
    Stopping,
}

pub struct Lifecycle {
    stage: watch::Sender<LifecycleStage>,
    /// Repeats what `stage` says, so that a request can ask without a lock.
    is_draining: AtomicBool,
}

impl Lifecycle {
    pub(super) fn new() -> Self {
        Self {
            stage: watch::Sender::new(LifecycleStage::Serving),
            is_draining: AtomicBool::new(false),
        }
    }

    pub fn stage(&self) -> LifecycleStage {
        *self.stage.borrow()
    }

    pub fn start_draining(&self, stage: LifecycleStage) {
        debug_assert!(stage != LifecycleStage::Serving);
        self.is_draining.store(true, Relaxed);
        self.stage.send_replace(stage);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub async fn until_draining(&self) {
        let _ = self.stage.subscribe().wait_for(|&stage| stage != LifecycleStage::Serving).await;
    }
}
