//! Telling the log and the list of events about changes.

use super::{Clash, ConfigManager};
use crate::store::db::{Cause, Generation};

impl ConfigManager {
    /// Logs a generation and makes an event of it, and of the clashes that its first tenants are in.
    pub(super) fn announce(&self, change: &Generation) {
        let text = |how| format!("generation {} {how} {}", change.generation, change.subjects());
        match change.cause {
            Cause::Files if change.generation == 1 => {}
            Cause::Files => {
                tracing::info!(
                    kind = "config_reloaded",
                    generation = change.generation,
                    "{}",
                    text("changed")
                );
                self.server.announce_change("config_reloaded", None, text("changed"));
            }
            // They can come by the thousand, and would push all else out of the list of events.
            Cause::Api => tracing::debug!(generation = change.generation, "{}", text("changed")),
            Cause::Rollback => self.warn("config_rolled_back", None, text("rolled back")),
            Cause::Crash => self.warn(
                "config_rolled_back",
                None,
                text("follows crashes during the bake, and to find their cause changed"),
            ),
        }
        let view = self.server.catalog.view();
        for name in &change.tenants {
            let hosts =
                view.record(name).ok().flatten().map(|record| record.hosts).unwrap_or_default();
            if let Some(clash) = hosts.iter().find_map(|(host, _)| Clash::over(host, &view)) {
                self.warn("host_clash", Some(name), clash.describe());
            }
        }
    }

    pub(super) fn warn(&self, kind: &str, tenant: Option<&str>, text: String) {
        tracing::warn!(kind, tenant, "{text}");
        self.server.announce_change(kind, tenant, text);
    }
}
