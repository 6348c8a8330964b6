//! Which admin token is in force.
//!
//! The file's present content comes first, so that a revoked token stays so whatever becomes of the
//! settings. The copy that is stored with them serves only while the file is missing or broken.

use iris_config::{Config, NamedFile, admin_token};

use super::{ConfigManager, WriteState};
use crate::state::Settings;
use crate::store::db;

impl ConfigManager {
    pub fn token(&self) -> String {
        self.token.lock().clone()
    }

    /// Makes one up if there is none.
    pub(super) fn token_for(&self, settings: &Settings) -> db::Result<String> {
        let state = &self.server.state_dir;
        let configured = on_disk(&settings.config).or_else(|| settings.admin_token.clone());
        let known = configured.or_else(|| state.admin_token());
        Ok(known.map_or_else(|| state.generate_admin_token(), Ok)?)
    }

    pub(super) fn refresh_token(&self, _write_state: &WriteState) {
        if let Some(token) = on_disk(&self.server.snapshots.current().config) {
            *self.token.lock() = token;
        }
    }
}

fn on_disk(config: &Config) -> Option<String> {
    let file = config.admin.token_file.as_ref().filter(|file| file.path.is_file())?;
    admin_token(Some(&NamedFile::new(file.path.clone()))).ok()?
}
