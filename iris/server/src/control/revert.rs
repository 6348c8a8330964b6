//! Bringing earlier versions back, for an operator or after crashes.

use iris_config::Invalid;

use super::commit::Changes;
use super::prepare::Prepared;
use super::references::check_references;
use super::taster::Trial;
use super::{ChangeError, ConfigManager, WriteState};
use crate::store::db::{Record, SETTINGS};

/// Tasted, and ready to be committed.
pub(super) struct Revert {
    pub(super) changes: Changes,
    pub(super) prepared: Option<Prepared>,
    /// The tenants that no longer load in the version asked for. They are not among `changes`.
    pub(super) rejected: Vec<Invalid>,
}

impl ConfigManager {
    pub(super) fn prepare_revert(
        &self,
        write_state: &WriteState,
        mut changes: Changes,
    ) -> Result<Revert, ChangeError> {
        let view = self.server.catalog.view();
        let stored = view.record(SETTINGS)?.map(|record| record.config);
        let restored = changes.get(SETTINGS).cloned().flatten().map(|record| record.config);
        let settings = restored.or(stored.clone()).unwrap_or_default();

        let mut trials = Vec::new();
        for (name, new) in changes.iter().filter(|(name, _)| *name != SETTINGS) {
            let old = view.record(name)?.map(|old| old.config);
            let new = new.clone().map(|Record { source, config, .. }| (source, config));
            trials.push(Trial { name: name.clone(), old, new });
        }

        let names: Vec<_> = trials.iter().map(|trial| trial.name.clone()).collect();
        let mut rejected = Vec::new();
        for (name, tasted) in names.iter().zip(self.taster.taste(
            &self.launch.main,
            stored.as_ref(),
            &settings,
            trials,
        )?) {
            if let Err(invalid) = tasted {
                changes.remove(name);
                rejected.push(invalid);
            }
        }

        check_references(&self.launch, &view, stored.as_ref(), &settings, &changes)?;
        Ok(Revert { changes, prepared: self.prepare(write_state, &settings)?, rejected })
    }
}

/// `earlier` as it would take the place of `newer`.
pub(super) fn restored(earlier: Option<Record>, newer: Option<&Record>) -> Option<Record> {
    match newer {
        Some(newer) => earlier.map(|earlier| earlier.with_secrets_of(newer)),
        None => earlier,
    }
}

/// Whether a version is the one in force, but for renewals.
pub(super) fn is_in_force(version: Option<&Record>, current: Option<&Record>) -> bool {
    match (restored(version.cloned(), current), current) {
        (Some(version), Some(current)) => version.says_the_same_as(current),
        (version, current) => version.is_none() && current.is_none(),
    }
}
