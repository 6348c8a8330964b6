//! Which admin token is in force.
//!
//! The file's present content comes first, so that a revoked token stays so whatever becomes of the
//! settings. The copy that is stored with them serves only while the file is missing or broken.

use std::sync::Arc;

use iris_config::{Config, NamedFile, admin_token};
use parking_lot::Mutex;

use crate::state::Settings;
use crate::store::{StateDir, db};

pub struct AdminToken {
    current: Mutex<String>,
    /// Keeps the generated token, for settings that name none.
    state_dir: Arc<StateDir>,
}

impl AdminToken {
    pub(super) fn new(state_dir: Arc<StateDir>) -> Self {
        Self { current: Mutex::default(), state_dir }
    }

    pub fn get(&self) -> String {
        self.current.lock().clone()
    }

    /// The token that goes with these settings. It generates one if there is none.
    pub(super) fn resolve(&self, settings: &Settings) -> db::Result<String> {
        let configured = on_disk(&settings.config).or_else(|| settings.admin_token.clone());
        let known = configured.or_else(|| self.state_dir.admin_token());
        Ok(known.map_or_else(|| self.state_dir.generate_admin_token(), Ok)?)
    }

    pub(super) fn set(&self, token: String) {
        *self.current.lock() = token;
    }

    /// Reads the token's file again.
    pub(super) fn refresh(&self, config: &Config) {
        if let Some(token) = on_disk(config) {
            self.set(token);
        }
    }
}

fn on_disk(config: &Config) -> Option<String> {
    let file = config.admin.token_file.as_ref().filter(|file| file.path.is_file())?;
    admin_token(Some(&NamedFile::new(file.path.clone()))).ok()?
}
