//! Rebuilding the store. The taster does it, since it must follow damaged pages.

use std::path::Path;
use std::time::{Duration, SystemTime};

use iris_config::Invalid;
use tracing::Level;

use super::taster::{Taster, TasterError, TasterJob, TasterLimits, TasterMessage, spawn_failure};
use super::{ChangeError, ConfigManager, WriteState};
use crate::store::db::{self, Rebuilt, Store};
use crate::telemetry::{EventKind, NewEvent, timestamp};

pub const INCOMPLETE: &str =
    "the store has lost tenants of the API or changes to them, so the router is not ready";
pub const INCOMPLETE_HELP: &str =
    "stop it and run `iris restore`, or add them again and run `iris rebuild --accept-loss`";

/// A rebuild is taken to hang after a minute, and a second for each so many bytes.
const BYTES_PER_SECOND: u64 = 1 << 20;
const MEMORY: usize = 2 << 30;

/// The caller holds the folder's lock, and writes nothing meanwhile.
pub fn rebuild_in(folder: &Path, taster: Taster) -> Result<Rebuilt, ChangeError> {
    let time = match taster {
        Taster::Process => Duration::from_secs(60 + Store::size(folder) / BYTES_PER_SECOND),
        // It cannot be killed, and must not write beside a later rebuild.
        Taster::Thread => Duration::MAX,
    };

    let limits = TasterLimits { time, memory: MEMORY };
    let job = TasterJob::Rebuild { folder: folder.to_owned() };
    let mut outcome = Err(Invalid(Vec::new()));
    let ran = taster.run(job, limits, |_, message| match message {
        TasterMessage::Rebuilt(report) => outcome = Ok(report),
        TasterMessage::Invalid(invalid) => outcome = Err(invalid),
        _ => {}
    });

    match ran.map(|()| outcome) {
        Ok(Ok(report)) => Ok(report),
        Ok(Err(Invalid(errors))) | Err(TasterError::Crashed(_, Invalid(errors))) => {
            Err(errors.into_iter().next().map_or_else(
                || spawn_failure(&std::io::ErrorKind::BrokenPipe.into()),
                ChangeError::System,
            ))
        }
        Err(TasterError::Spawn(error)) => Err(spawn_failure(&error)),
    }
}

impl ConfigManager {
    /// Tenants are served from the old store meanwhile.
    pub fn rebuild(&self) -> Result<Rebuilt, ChangeError> {
        let folder = self.server.state_dir.path();
        let report = {
            let write_state = &mut *self.write_state()?;
            let report = if write_state.store.is_unlinked() {
                self.write_back(write_state)?
            } else {
                write_state.store.close_writer();
                let report = rebuild_in(folder, self.taster)?;
                write_state.store = Store::open(folder)?;
                report
            };
            self.publish(write_state, None, None)?;
            report
        };
        self.server.catalog.take_damage();
        self.record_rebuild(report.clone());
        // The files have the right version of what they own. If they are broken, that is told there.
        let _ = self.reconcile(false);
        Ok(report)
    }

    /// For an operator who has added the missing tenants again, or does without them.
    pub fn accept_loss(&self) -> Result<(), ChangeError> {
        let accepted = self.commit(&mut *self.write_state()?, None, |writer| {
            writer.head.is_incomplete = false;
            Ok(())
        });
        self.report_if_damaged(accepted)
    }

    /// Whether a restart would come up without tenants that the API acknowledged, or this run has.
    pub fn has_lost_store(&self) -> bool {
        let is_missing = || Store::size(self.server.state_dir.path()) == 0;
        self.is_incomplete() || (self.health.lock().damage.is_some() && is_missing())
    }

    fn is_incomplete(&self) -> bool {
        self.server.catalog.view().head().is_ok_and(|head| head.is_incomplete)
    }

    pub(super) fn emit_if_incomplete(&self) {
        if self.is_incomplete() {
            let text = format!("{INCOMPLETE}; {INCOMPLETE_HELP}");
            self.server.telemetry.emit(NewEvent::new(EventKind::StoreIncomplete, text));
        }
    }

    /// A file that was removed or replaced is still open here, and whole.
    pub(super) fn write_back(&self, write_state: &mut WriteState) -> db::Result<Rebuilt> {
        self.server.state_dir.create()?;
        let kept = write_state.store.write_back()?;
        let head = write_state.store.view()?.head()?;
        Ok(Rebuilt {
            time: timestamp(SystemTime::now()),
            tenants: head.tenants,
            damage: Some("its file was removed or replaced".to_owned()),
            kept,
            incomplete: head.is_incomplete,
            ..Rebuilt::default()
        })
    }

    pub(super) fn record_rebuild(&self, report: Rebuilt) {
        let level = if report.damage.is_some() { Level::ERROR } else { Level::INFO };
        self.server
            .telemetry
            .emit(NewEvent::new(EventKind::StoreRebuilt, report.describe()).level(level));
        self.emit_if_incomplete();
        let health = &mut *self.health.lock();
        health.damage = None;
        // What an earlier one lost is still worth knowing.
        health.rebuilt.take_if(|earlier| earlier.damage.is_none() || report.damage.is_some());
        health.rebuilt.get_or_insert(report);
    }
}
