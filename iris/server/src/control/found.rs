//! Having the taster read the files.

use std::collections::{BTreeMap, HashMap, HashSet};

use iris_config::{Bundle, Diagnostic, Invalid, Location, Problem, Source};

use super::stamp::Stamp;
use super::taster::{Death, Job, Limits, Note};
use super::tasting::unborn;
use super::{ChangeError, ConfigManager};
use crate::store::db::Record;

const MAX_WARNINGS: usize = 100;

/// What the last reading left behind.
#[derive(Default)]
pub(super) struct Watched {
    pub(super) stamps: HashSet<Stamp>,
    /// When to try again, though nothing has changed.
    pub(super) retry: Option<std::time::Instant>,
    /// Tenants that killed the taster, with their files. Until one of those changes they are not
    /// read again, or each would hold up every reload.
    pub(super) deadly: HashMap<String, (Vec<Stamp>, Invalid)>,
}

/// What the files hold.
#[derive(Default)]
pub(super) struct Found {
    pub(super) settings: Bundle,
    pub(super) warnings: Vec<Diagnostic>,
    /// Of all tenants, sound or not.
    pub(super) names: HashSet<String>,
    /// Those that the store does not have in this form.
    pub(super) changed: BTreeMap<String, (Source, Bundle, Option<Location>)>,
    pub(super) rejected: BTreeMap<String, Invalid>,
}

impl ConfigManager {
    pub(super) fn read_files(&self, watched: &mut Watched) -> Result<Found, ChangeError> {
        let view = self.server.catalog.view();
        let main = &self.launch.main;
        let size = main.path().and_then(|path| path.metadata().ok()).map_or(0, |file| file.len());
        let limits = Limits::for_settings(size as usize);
        watched
            .deadly
            .retain(|_, (stamps, _)| stamps.iter().all(|stamp| stamp.changed().is_none()));
        loop {
            let mut found = Found::default();
            let mut failure = None;
            // Those of the settings, and those of the tenant at hand.
            let mut common = Vec::new();
            let mut own = (String::new(), Vec::new());
            watched.stamps =
                watched.deadly.values().flat_map(|(stamps, _)| stamps.clone()).collect();
            let job =
                Job::Read { main: main.clone(), skip: watched.deadly.keys().cloned().collect() };
            let ended = self.taster.run(job, limits, |tenant, note| match (tenant, note) {
                (tenant, Note::Reading(stamp)) => {
                    watched.stamps.insert(stamp.clone());
                    match tenant {
                        None => common.push(stamp),
                        Some(name) if name == own.0 => own.1.push(stamp),
                        Some(name) => own = (name.to_owned(), vec![stamp]),
                    }
                }
                (_, Note::Warnings(warnings)) if found.warnings.len() < MAX_WARNINGS => {
                    found.warnings.extend(warnings)
                }
                (None, Note::Settings(settings)) => found.settings = settings,
                (None, Note::Invalid(invalid)) => failure = Some(invalid),
                (Some(name), Note::Invalid(invalid)) => found.reject(name, invalid),
                (Some(name), Note::Tenant(source, bundle, at)) => {
                    found.names.insert(name.to_owned());
                    let stored = view.record(name).ok().flatten();
                    let has_keys = |stored: &Record| !stored.config.is_empty();
                    if source == Source::Dir && bundle.is_empty() && stored.as_ref().is_some_and(has_keys) {
                        // As `generate > acme.toml` leaves it, until the generator writes or if it fails.
                        let help = "write its keys; `hosts = []` clears them, and removing the file removes the tenant";
                        found.reject(name, Problem::new("its file is empty", help).at(at).into());
                    } else if stored
                        .is_none_or(|stored| stored.source != source || stored.config != bundle)
                    {
                        found.changed.insert(name.to_owned(), (source, bundle, at));
                    }
                }
                _ => {}
            });
            match ended {
                Ok(()) => {
                    failure.map_or(Ok(()), Err)?;
                    watched
                        .deadly
                        .iter()
                        .for_each(|(name, (_, why))| found.reject(name, why.clone()));
                    return Ok(found);
                }
                Err(Death::Unborn(error)) => return Err(unborn(&error)),
                Err(Death::Died(None, invalid)) => return Err(invalid.into()),
                Err(Death::Died(Some(name), invalid)) => {
                    let mut stamps = if own.0 == name { own.1 } else { Vec::new() };
                    // The main file is the first. A tenant that it defines may be mended there.
                    let has_own_file = stamps.first().is_some_and(Stamp::is_toml);
                    stamps.extend(common.into_iter().take(usize::from(!has_own_file)));
                    watched.deadly.insert(name, (stamps, invalid));
                }
            }
        }
    }
}

impl Found {
    pub(super) fn reject(&mut self, name: &str, why: Invalid) {
        self.names.insert(name.to_owned());
        self.rejected.insert(name.to_owned(), why);
    }
}
