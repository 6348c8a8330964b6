//! Getting a config into force at the start: from the store if it has one, or else from the files.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::SystemTime;

use iris_config::{Launch, Main};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::pause::PauseState;
use super::repair::rebuild_in;
use super::scan::FileScanner;
use super::{AdminToken, ChangeError, ConfigManager, Listeners, Taster, WriteState, writes};
use crate::state::ServerState;
use crate::store::StateDir;
use crate::store::db::{self, Rebuilt, SETTINGS, Store};
use crate::{sys, telemetry};

/// How a serving process comes to start.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartReason {
    #[default]
    Fresh,
    /// The last one ended by its own doing.
    AfterCrash,
    /// Something else ended the last one, or nobody saw how it ended.
    AfterKill,
    /// Beside another, which stays if this one fails.
    Upgrade,
}

/// A store too damaged to start from is rebuilt, unless another process has it open.
pub fn open_store(
    folder: &StateDir,
    start_reason: StartReason,
    taster: Taster,
) -> Result<(Store, Option<Rebuilt>), ChangeError> {
    let open = || {
        Store::open(folder.path()).and_then(|store| store.view()?.record(SETTINGS).map(|_| store))
    };
    match open() {
        Err(db::Error::Damaged(_)) if start_reason != StartReason::Upgrade => {
            let report = rebuild_in(folder.path(), taster)?;
            Ok((open()?, Some(report)))
        }
        opened => Ok((opened?, None)),
    }
}

impl ConfigManager {
    pub fn new(
        server: Arc<ServerState>,
        store: Store,
        launch: Launch,
        listeners: Listeners,
        taster: Taster,
    ) -> io::Result<Arc<Self>> {
        let (writes, waiting) = mpsc::sync_channel(writes::MAX_WAITING);
        let manager = Arc::new(Self {
            token: AdminToken::new(server.state_dir.clone()),
            scanner: Mutex::new(FileScanner::new(launch.main.clone(), taster)),
            server,
            listeners,
            launch,
            started: SystemTime::now(),
            taster,
            write_state: Mutex::new(WriteState {
                store,
                installed: None,
                baking: Default::default(),
                trial_began: None,
            }),

            health: Mutex::default(),

            writes,
            pause: PauseState::default(),
        });
        let weak = Arc::downgrade(&manager);
        sys::spawn_low_priority("iris-writes", move || writes::serve(&weak, &waiting))?;
        Ok(manager)
    }

    /// After an upgrade's start, changes wait for [`Self::resume`].
    pub fn begin(
        &self,
        start_reason: StartReason,
        rebuilt: Option<Rebuilt>,
    ) -> Result<(), ChangeError> {
        let stored = || {
            Ok::<_, ChangeError>(
                self.server.catalog.view().record(SETTINGS)?.map(|record| record.config),
            )
        };

        let parsed = stored()?.and_then(|bundle| Some((self.launch.config(&bundle).ok()?, bundle)));
        // First, since a rebuild or a rollback is logged before any settings are in force.
        if let Some((config, _)) = &parsed {
            telemetry::configure_logging(config.log.format, config.log.level);
        }
        match rebuilt {
            Some(report) => self.record_rebuild(report),
            None => self.emit_if_incomplete(),
        }

        let is_from_flags =
            matches!(self.launch.main, Main::Text(_)) && start_reason == StartReason::Fresh;
        let installed = {
            let write_state = &mut *self.write_state.lock();
            if let Err(error) =
                self.report_if_damaged(self.handle_last_run(write_state, start_reason))
            {
                tracing::error!(error = %error.explain(), "a change that has not baked stays in force");
            }
            stored()?.filter(|_| !is_from_flags).map(|stored| {
                let prepared = match parsed {
                    Some((config, bundle))
                        if bundle == stored && write_state.installed.is_none() =>
                    {
                        Some(self.prepare_parsed(&stored, config)?)
                    }
                    _ => self.prepare(write_state, &stored)?,
                };
                self.publish(write_state, Some(&Default::default()), prepared)
            })
        };

        match installed {
            Some(outcome) if start_reason == StartReason::Upgrade => {
                self.pause.pause();
                self.server.file_ownership.set(false);
                outcome
            }
            Some(Ok(())) => Ok(()),
            _ => self.reconcile(false).map(drop),
        }
    }
}
