//! Keeping events and incidents across restarts and upgrades.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Saver, ServerState};

/// However many events tenants provoke, the file is written no more often than this.
const WRITE_GAP: Duration = Duration::from_secs(1);

impl ServerState {
    /// Call it before the first event.
    pub fn restore_history(&self) {
        match self.state_dir.load_events() {
            Ok((events, incidents)) => {
                self.telemetry.events.restore(events);
                self.telemetry.incidents.restore(incidents);
            }
            Err(error) => tracing::warn!(%error, "starting without the saved events"),
        }
    }

    /// Blocks until the file is on disk. It does nothing while another process takes over.
    pub fn save_history(&self) -> io::Result<()> {
        let Some(_owner) = self.file_ownership.lock() else { return Ok(()) };
        let events = self.telemetry.events.after(0, usize::MAX);
        match events.is_empty() {
            true => Ok(()),
            false => self.state_dir.save_events(events, self.telemetry.incidents.after(0)),
        }
    }

    /// Never returns.
    pub async fn keep_history_saved(self: Arc<Self>) {
        let saver = Saver::new("cannot save events in state_dir; they are kept until a restart");
        loop {
            self.telemetry.unsaved.notified().await;
            let server = self.clone();
            match saver.attempt(move || server.save_history()).await {
                true => sleep(WRITE_GAP).await,
                false => self.telemetry.unsaved.notify_one(),
            }
        }
    }
}
