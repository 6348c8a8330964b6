//! Renewing the certificates, keys and tokens of config whose files are held, rejected or broken.
//!
//! The text in force names its files, so they can be read again without any config file.

use iris_config::Source;

use super::commit::Changes;
use super::events::emit_generation;
use super::scan::{Contents, FileScanner};
use super::taster::Trial;
use super::{ChangeError, ConfigManager};
use crate::store::db::{Cause, Record, SETTINGS};

impl ConfigManager {
    /// What fails keeps the contents that it has, and is tried again when one of its files changes.
    pub(super) fn renew(&self, scanner: &mut FileScanner, names: Vec<String>) {
        let view = self.server.catalog.view();
        let config = self.server.snapshots.current().config.clone();
        let read = scanner.read_renewals(&view, &config, names);
        let renewed = read.and_then(|read| self.apply_renewals(read));
        match self.report_if_damaged(renewed) {
            Ok(()) | Err(ChangeError::Busy(_)) => {}
            Err(error) => tracing::warn!(error = %error.explain(), "cannot renew certificates"),
        }
    }

    fn apply_renewals(&self, read: Vec<(String, Contents)>) -> Result<(), ChangeError> {
        if read.is_empty() {
            return Ok(());
        }
        let write_state = &mut *self.write_state()?;
        let view = self.server.catalog.view();
        let stored = view.record(SETTINGS)?.map(|record| record.config).unwrap_or_default();
        let mut changes = Changes::new();
        let mut prepared = None;

        let mut trials = Vec::new();
        for (name, contents) in read {
            let Some(old) = view.record(&name)?.filter(|old| old.source != Source::Api) else {
                continue;
            };
            let new = old.config.clone().with_files(&contents);
            if name != SETTINGS {
                trials.push(Trial { name, old: Some(old.config), new: Some((old.source, new)) });
                continue;
            }
            match self
                .taster
                .taste(&self.launch.main, Some(&stored), &new, Vec::new())
                .and_then(|_| self.prepare(write_state, &new))
            {
                Ok(ready) => {
                    prepared = ready;
                    changes.insert(name, Some(Record { config: new, ..old }));
                }
                Err(error) => {
                    tracing::warn!(error = %error.explain(), "a renewed file of the settings is not in force")
                }
            }
        }

        let names: Vec<_> = trials.iter().map(|trial| trial.name.clone()).collect();
        for (tenant, tasted) in names.into_iter().zip(self.taster.taste(
            &self.launch.main,
            Some(&stored),
            &stored,
            trials,
        )?) {
            match tasted {
                Ok(record) => drop(changes.insert(tenant, record)),
                Err(error) => {
                    tracing::warn!(tenant, %error, "a renewed certificate is not in force")
                }
            }
        }

        if !changes.is_empty() {
            let made = self.commit(write_state, prepared, |writer| {
                writer.apply(changes, Cause::Files, None, None)
            })?;
            made.iter().for_each(|made| emit_generation(&self.server, made));
        }
        Ok(())
    }
}
