//! Renewing the certificates, keys and tokens of config whose files are held, rejected or broken.
//!
//! The text in force names its files, so they can be read again without any config file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use iris_config::Source;

use super::commit::Changes;
use super::events::emit_generation;
use super::found::Watched;
use super::taster::{Death, FileSet, Job, Limits, Note, Trial};
use super::tasting::unborn;
use super::{ChangeError, ConfigManager};
use crate::store::db::{Cause, Record, SETTINGS};

/// The contents of one name's files.
type Contents = BTreeMap<String, String>;

impl ConfigManager {
    /// What fails keeps the contents that it has, and is tried again when one of its files changes.
    pub(super) fn renew(&self, watched: &mut Watched, names: Vec<String>) {
        let renewed = self.read_renewals(watched, names).and_then(|read| self.apply_renewals(read));
        match self.noting_damage(renewed) {
            Ok(()) | Err(ChangeError::Busy(_)) => {}
            Err(refusal) => tracing::warn!(error = %refusal.explain(), "cannot renew certificates"),
        }
    }

    /// Only those that differ from the store's.
    fn read_renewals(
        &self,
        watched: &mut Watched,
        names: Vec<String>,
    ) -> Result<Vec<(String, Contents)>, ChangeError> {
        let view = self.server.catalog.view();
        let mut sets = Vec::new();
        for name in names.into_iter().filter(|name| !watched.deadly.contains_key(name)) {
            let Some(record) = view.record(&name)? else { continue };
            let files: Vec<_> = record.config.file_names().map(str::to_owned).collect();
            let folder = self.folder_of(record.source).filter(|_| !files.is_empty());
            sets.extend(folder.map(|folder| FileSet { name, folder, files }));
        }

        let mut read = Vec::new();
        while !sets.is_empty() {
            let job = Job::ReadFiles(sets.clone());
            let ended =
                self.taster.run(job, Limits::for_settings(0), |name, note| match (name, note) {
                    (_, Note::Reading(stamp)) => drop(watched.stamps.replace(stamp)),
                    (Some(name), Note::Files(contents)) => {
                        let stored = view.record(name).ok().flatten().map(|record| record.config);
                        let differs = stored
                            .is_some_and(|stored| stored.clone().with_files(&contents) != stored);
                        read.extend(differs.then(|| (name.to_owned(), contents)));
                    }
                    _ => {}
                });
            match ended {
                Ok(()) => break,
                Err(Death::Unborn(error)) => return Err(unborn(&error)),
                Err(Death::Died(culprit, invalid)) => {
                    let position = sets.iter().position(|set| Some(&set.name) == culprit.as_ref());
                    sets.drain(..=position.ok_or(invalid)?);
                }
            }
        }
        Ok(read)
    }

    /// What a file's paths are relative to. The API has none.
    fn folder_of(&self, source: Source) -> Option<PathBuf> {
        match source {
            Source::File => Some(
                self.launch.main.path().and_then(Path::parent).unwrap_or(Path::new("")).to_owned(),
            ),
            Source::Dir => self.server.snapshots.current().config.tenancy.dir().map(Path::to_owned),
            Source::Api => None,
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
                .taste(Some(&stored), &new, Vec::new())
                .and_then(|_| self.prepare(write_state, &new))
            {
                Ok(ready) => {
                    prepared = ready;
                    changes.insert(name, Some(Record { config: new, ..old }));
                }
                Err(refusal) => {
                    tracing::warn!(error = %refusal.explain(), "a renewed file of the settings is not in force")
                }
            }
        }

        let names: Vec<_> = trials.iter().map(|trial| trial.name.clone()).collect();
        for (tenant, tasted) in names.into_iter().zip(self.taste(Some(&stored), &stored, trials)?) {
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
