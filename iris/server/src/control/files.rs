//! Bringing the store in line with the files.

use std::time::{Duration, Instant};

use iris_config::{Bundle, Invalid, Source};
use serde::{Deserialize, Serialize};

use super::commit::Changes;
use super::events::emit_generation;
use super::references::check_references;
use super::scan::FileScan;
use super::status::ConfigHealth;
use super::taster::Trial;
use super::{ChangeError, Clash, ConfigManager, Rejection, WriteState};
use crate::store::db::{Cause, Generation, Kind, Record, SETTINGS, View};
use crate::telemetry::{EventKind, NewEvent};

/// One reload tells of no more tenants than this, one by one.
const MAX_TENANT_EVENTS: usize = 20;
/// After a failure that may pass without a change to the files, such as a port that is in use.
const RETRY: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct Reloaded {
    /// `None` if nothing had changed.
    pub change: Option<Generation>,
    pub rejected: Vec<Rejection>,
    /// What was rolled back and is still in the files, and what is held after a crash.
    pub held: Vec<String>,
    pub clashes: Vec<Clash>,
}

impl ConfigManager {
    /// For an operator's command. `force` also applies what was rolled back.
    pub fn reload(&self, force: bool) -> Result<Reloaded, ChangeError> {
        self.check_open()?;
        self.reopen_access_log();
        self.reconcile(force)
    }

    pub(super) fn reconcile(&self, force: bool) -> Result<Reloaded, ChangeError> {
        let scanner = &mut *self.scanner.lock();
        if force {
            scanner.forget_crashes();
        }
        let began = Instant::now();
        let read = scanner.scan(&self.server.catalog.view());
        let are_files_at_fault = matches!(read, Err(ChangeError::Invalid(_)));
        let outcome = read.and_then(|mut scan| {
            let (change, held) = self.apply_files(&mut *self.write_state()?, &mut scan, force)?;
            Ok((scan, change, held))
        });
        scanner.retry_at = match &outcome {
            Err(ChangeError::Busy(_)) if !self.server.lifecycle.is_draining() => Some(began),
            Err(_)
                if !are_files_at_fault && self.server.snapshots.current().config.reload.watch =>
            {
                Some(Instant::now() + RETRY.max(began.elapsed() * 20))
            }
            _ => None,
        };

        let left_out = match &outcome {
            Ok((scan, _, held)) => held.iter().chain(scan.rejected.keys()).cloned().collect(),
            Err(ChangeError::Busy(_)) => Vec::new(),
            Err(_) => {
                let filed =
                    self.server.catalog.view().names(Kind::Filed, usize::MAX).unwrap_or_default();
                filed.into_iter().chain([SETTINGS.to_owned()]).collect()
            }
        };
        self.renew(scanner, left_out);
        {
            // Under the lock, or the file of older settings could replace the token of newer ones.
            let _guard = self.write_state.lock();
            self.token.refresh(&self.server.snapshots.current().config);
        }

        let (scan, change, held) =
            self.report_if_damaged(outcome).inspect_err(|error| self.record_failure(error))?;
        self.record_success(scan, change.as_ref(), held.clone());
        let status = self.status();
        Ok(Reloaded {
            change,
            rejected: status.rejected,
            held: status.held,
            clashes: status.clashes,
        })
    }

    /// Returns the generation that it made, and the names that it held back.
    fn apply_files(
        &self,
        write_state: &mut WriteState,
        scan: &mut FileScan,
        force: bool,
    ) -> Result<(Option<Generation>, Vec<String>), ChangeError> {
        let view = self.server.catalog.view();
        let stored = view.record(SETTINGS)?.map(|record| record.config);
        let changed = std::mem::take(&mut scan.changed);
        let mut desired: std::collections::BTreeMap<_, _> =
            changed.into_iter().map(|(name, new)| (name, Some(new))).collect();
        let filed = view.names(Kind::Filed, usize::MAX)?;
        desired.extend(
            filed.into_iter().filter(|name| !scan.names.contains(name)).map(|name| (name, None)),
        );

        if stored.as_ref() != Some(&scan.settings) {
            desired.insert(SETTINGS.to_owned(), Some((Source::File, scan.settings.clone(), None)));
        }

        let mut held = Vec::new();
        let mut released = Vec::new();
        for name in view.names(Kind::Hold, usize::MAX)? {
            let digest = |(_, bundle, _): &(_, Bundle, _)| bundle.text_digest();
            let in_files = desired.get(&name).map(|new| new.as_ref().map_or(0, digest));
            let is_held = in_files == view.hold(&name)?;
            if !force && is_held && (name != SETTINGS || stored.is_some()) {
                desired.remove(&name);
                held.push(name);
            } else if !scan.rejected.contains_key(&name) {
                released.push(name);
            }
        }

        for name in if force { view.names(Kind::Held, usize::MAX)? } else { Vec::new() } {
            let acknowledged = view.held(&name)?.map(|record| (record.source, record.config, None));
            desired.entry(name).or_insert(acknowledged);
        }

        let mut changes = Changes::new();
        let new_settings = desired.remove(SETTINGS).flatten().map(|(_, bundle, _)| bundle);
        let settings = new_settings.clone().or(stored.clone()).unwrap_or_default();
        changes.extend(
            new_settings
                .map(|new| (SETTINGS.to_owned(), Some(Record::new(Source::File, new, None)))),
        );

        let mut trials = Vec::new();
        let mut places = Vec::new();
        let mut taken_over = Vec::new();
        for (name, new) in desired {
            let old = view.record(&name)?;
            let (new, at) = new.map(|(source, bundle, at)| ((source, bundle), at)).unzip();
            let is_filed = new.as_ref().is_some_and(|(source, _)| *source != Source::Api);
            if is_filed && old.as_ref().is_some_and(|old| old.source == Source::Api) {
                taken_over.push(name.clone());
            }
            places.push((name.clone(), at.flatten()));
            trials.push(Trial { name, old: old.map(|old| old.config), new });
        }

        for (tasted, (name, at)) in self
            .taster
            .taste(&self.launch.main, stored.as_ref(), &settings, trials)?
            .into_iter()
            .zip(places)
        {
            match tasted {
                Ok(record) => drop(changes.insert(name, record)),
                Err(Invalid(errors)) => {
                    scan.reject(&name, Invalid(errors.into_iter().map(|e| e.or_at(&at)).collect()))
                }
            }
        }
        taken_over.retain(|name| changes.contains_key(name));

        check_references(&self.launch, &view, stored.as_ref(), &settings, &changes)?;
        let prepared = self.prepare(write_state, &settings)?;
        if changes.is_empty() && released.is_empty() {
            write_state.store.touch();
            return self
                .publish(write_state, Some(&Default::default()), prepared)
                .map(|()| (None, held));
        }

        let change = self.commit(write_state, prepared, |writer| {
            for name in &released {
                writer.set_hold(name, None)?;
                writer.supersede(name)?;
            }
            writer.apply(changes, Cause::Files, None, None)
        })?;

        for name in taken_over.iter().take(MAX_TENANT_EVENTS) {
            let text = format!(
                "tenant {name} is now owned by a file, which replaces what the API had set"
            );
            self.server
                .telemetry
                .emit(NewEvent::new(EventKind::TenantTakenOver, text).tenant(name.as_str()));
        }
        Ok((change, held))
    }

    fn record_failure(&self, error: &ChangeError) {
        let mut health = self.health.lock();
        health.is_reconciled = true;
        if matches!(error, ChangeError::Busy(_))
            || self.server.snapshots.current().config.listeners.is_empty()
        {
            return;
        }
        let errors = error.clone().explain();
        if errors.0 == health.errors {
            return;
        }
        let text = format!(
            "the config files are not in force, and the last good config is being served: {errors}"
        );
        let help = errors.0.first().map(|error| error.help());
        self.server.telemetry.emit(NewEvent::new(EventKind::ConfigRejected, text).help(help));
        health.errors = errors.0;
    }

    fn record_success(
        &self,
        FileScan { mut warnings, rejected, .. }: FileScan,
        change: Option<&Generation>,
        held: Vec<String>,
    ) {
        let mut health = self.health.lock();
        let view = self.server.catalog.view();
        warnings.extend(self.awaiting_restart());
        for warning in warnings.iter().filter(|warning| !health.warnings.contains(warning)) {
            tracing::warn!(help = warning.help(), "{}", warning.message());
        }
        let is_new = |(name, why): &(&String, &Invalid)| health.rejected.get(*name) != Some(why);
        for (name, why) in rejected.iter().filter(is_new).take(MAX_TENANT_EVENTS) {
            let text = format!("tenant {name} was rejected, {}: {why}", consequence(&view, name));
            self.server
                .telemetry
                .emit(NewEvent::new(EventKind::TenantRejected, text).tenant(name.as_str()));
        }
        if !held.is_empty() && held != health.held {
            let help = "change them, or run `iris reload --force`";
            tracing::warn!(
                count = held.len(),
                help,
                "the files still hold changes that were rolled back"
            );
        }
        if let Some(change) = change {
            emit_generation(&self.server, change);
        }
        let rebuilt = health.rebuilt.take();
        let damage = health.damage.take();
        *health = ConfigHealth {
            is_reconciled: true,
            errors: Vec::new(),
            warnings,
            rejected,
            held,
            damage,
            rebuilt,
        };
    }
}

fn consequence(view: &View, name: &str) -> &'static str {
    match view.record(name) {
        Ok(Some(_)) => "and keeps its last good version",
        _ => "and is not served",
    }
}
