//! What follows when the serving process dies with changes that have not baked.
//!
//! One crash proves nothing, and a kill from outside never does. From the second crash on, a
//! [`Bisection`] finds the guilty change. Each of its trials is a generation.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use iris_config::Source;

use super::commit::Changes;
use super::events::emit_generation;
use super::revert::{Revert, is_in_force, restored};
use super::{ChangeError, ConfigManager, StartReason, WriteState};
use crate::store::Run;
use crate::store::db::{
    self, Bisection, Cause, Head, Record, SETTINGS, Step, Suspect, View, Writer,
};
use crate::telemetry::{EventKind, NewEvent};

type Suspects = Vec<(String, Suspect)>;

impl ConfigManager {
    pub(super) fn handle_last_run(
        &self,
        write_state: &mut WriteState,
        start_reason: StartReason,
    ) -> Result<(), ChangeError> {
        let view = self.server.catalog.view();
        let head = view.head()?;
        if head.good >= head.generation && head.bisection.is_none() {
            return Ok(());
        }
        write_state.baking.push_back((head.generation, Instant::now()));
        write_state.trial_began = head.bisection.as_ref().map(|_| Instant::now());

        let last_run = self.server.state_dir.last_run();
        let this_run = Run::now(self.started);
        self.server.state_dir.note_run(&this_run);
        let has_crashed = match start_reason {
            StartReason::AfterCrash => true,
            StartReason::Upgrade => false,
            StartReason::AfterKill | StartReason::Fresh => {
                last_run.as_ref().is_some_and(|last| last.met_oom_killer_before(&this_run))
            }
        };

        if !has_crashed {
            return Ok(());
        }

        let (mut bisection, suspects) = match head.bisection {
            Some(bisection) => (bisection, view.suspects()?),
            None if head.crashes == 0 => {
                write_state.store.write(|writer| {
                    writer.head.crashes = 1;
                    Ok(())
                })?;
                return self.publish(write_state, Some(&Default::default()), None);
            }
            None => gather_suspects(&view, &head)?,
        };

        if suspects.is_empty() && write_state.trial_began.is_none() {
            return Ok(());
        }
        let step = bisection.note_crash(last_run.map_or(Duration::MAX, |last| last.uptime()));
        self.apply_step(write_state, bisection, suspects, step).map(drop)
    }

    /// Goes on with a bisection, if the router has outlived its trial.
    pub(super) fn end_trial_if_due(&self) -> Result<(), ChangeError> {
        // A reading of the files that began before the step would release its holds.
        let Some(mut scanner) = self.scanner.try_lock() else { return Ok(()) };
        let mut write_state = self.write_state()?;
        let Some(began) = write_state.trial_began else { return Ok(()) };
        let view = self.server.catalog.view();
        let Some(mut bisection) = view.head()?.bisection else {
            write_state.trial_began = None;
            return Ok(());
        };

        if began.elapsed()
            < bisection.trial_time(self.server.snapshots.current().config.reload.bake)
        {
            return Ok(());
        }

        // If this fails, it is tried again after another trial.
        write_state.trial_began = Some(Instant::now());
        let step = bisection.note_survival();
        let changed = self.apply_step(&mut write_state, bisection, view.suspects()?, step)?;
        drop(write_state);
        self.renew(&mut scanner, changed);
        Ok(())
    }

    /// Puts in force the versions that the bisection asks for. Returns the names that changed.
    fn apply_step(
        &self,
        write_state: &mut WriteState,
        bisection: Bisection,
        suspects: Suspects,
        step: Step,
    ) -> Result<Vec<String>, ChangeError> {
        let view = self.server.catalog.view();

        let mut desired = Changes::new();
        for (name, suspect) in &suspects {
            let current = view.record(name)?;
            let version = version_on_trial(suspect, &bisection, current.as_ref());
            desired.extend((version != current).then(|| (name.clone(), version)));
        }
        // Settings that other tenants have come to need cannot be taken back.
        let Revert { changes, prepared, .. } =
            self.prepare_revert(write_state, desired.clone()).or_else(|error| {
                desired.remove(SETTINGS).ok_or(error)?;
                self.prepare_revert(write_state, desired)
            })?;

        let is_over = matches!(step, Step::Done | Step::NoneGuilty);
        let changed = changes.keys().cloned().collect();
        let (made, holds) = self.commit(write_state, prepared, |writer| {
            let is_alone = only_trials_follow(writer, bisection.generation)?;
            let made = writer.apply(changes, Cause::Crash, None, None)?;
            let mut holds = Vec::new();
            for (name, suspect) in &suspects {
                holds.extend(
                    hold_unless_in_force(writer, name, suspect)?
                        .map(|is_held| (name.clone(), is_held)),
                );
                writer.set_suspect(name, Some(suspect).filter(|_| !is_over))?;
            }
            // A newer change may be the guilty one, and the next bisection must then cover these too.
            if is_over && is_alone {
                writer.head.good = writer.head.generation;
            }
            writer.head.crashes = 0;
            writer.head.bisection = (!is_over).then_some(bisection);
            Ok((made, holds))
        })?;
        write_state.trial_began = (!is_over).then(Instant::now);

        self.record_holds(holds);
        made.iter().for_each(|made| emit_generation(&self.server, made));
        self.emit_step(step, &suspects);
        Ok(changed)
    }

    fn emit_step(&self, step: Step, suspects: &Suspects) {
        match step {
            Step::Found(guilty) => {
                let has_it = |suspect: &Suspect| {
                    suspect.versions.iter().any(|&(position, _)| position == guilty)
                };
                let Some((name, _)) = suspects.iter().find(|(_, suspect)| has_it(suspect)) else {
                    return;
                };
                let tenant = Some(name.as_str()).filter(|name| *name != SETTINGS);
                let subject =
                    tenant.map_or("the settings".to_owned(), |name| format!("tenant {name}"));
                let text = format!(
                    "a change to {subject} crashes the router, and is held; `iris reload --force` applies it again"
                );
                self.server
                    .telemetry
                    .emit(NewEvent::new(EventKind::ChangeHeld, text).tenant(tenant));
            }
            Step::NoneGuilty => {
                let text =
                    "the router crashes without its latest changes too, so they all stay in force";
                self.server.telemetry.emit(NewEvent::new(EventKind::ChangesCleared, text));
            }
            Step::Trial | Step::Done => {}
        }
    }
}

/// The changes that have not baked, apart from removals and renewals.
fn gather_suspects(view: &View, head: &Head) -> db::Result<(Bisection, Suspects)> {
    let mut all = BTreeMap::<String, Suspect>::new();
    for number in head.good + 1..=head.generation {
        if view.generation(number)?.is_none_or(|generation| generation.cause == Cause::Crash) {
            continue;
        }
        for (name, change) in
            view.changes(number)?.into_iter().filter(|(_, change)| !change.is_renewal())
        {
            match change.after {
                Some(after) => {
                    let first = || Suspect { baked: change.before, versions: Vec::new() };
                    all.entry(name).or_insert_with(first).versions.push((number, after));
                }
                None => drop(all.remove(&name)),
            }
        }
    }

    let mut suspects = Suspects::new();
    for (name, mut suspect) in all {
        // Later versions than the one in force are held already.
        let Some(current) = view.record(&name)? else { continue };
        while suspect
            .versions
            .pop_if(|(_, last)| !is_in_force(Some(last), Some(&current)))
            .is_some()
        {}
        if let Some((_, last)) = suspect.versions.last_mut() {
            *last = current;
            suspects.push((name, suspect));
        }
    }

    // Within a generation the settings come first, since its tenants may need them.
    let versions = suspects.iter_mut().flat_map(|(_, suspect)| &mut suspect.versions);
    let mut numbers: Vec<_> = versions.map(|(number, _)| number).collect();
    numbers.sort();
    let count = numbers.len() as u64;
    (0..).zip(numbers).for_each(|(position, number)| *number = position);
    Ok((Bisection::new(head.generation, count), suspects))
}

fn version_on_trial(
    suspect: &Suspect,
    bisection: &Bisection,
    current: Option<&Record>,
) -> Option<Record> {
    let included = suspect.versions.iter().rfind(|&&(position, _)| bisection.includes(position));
    let version = included.map(|(_, record)| record).or(suspect.baked.as_ref());
    // Files go on being renewed during a bisection, while a write by the API ends its tenant's part
    // in it.
    let latest = suspect.versions.last().map(|(_, record)| record);
    restored(version.cloned(), latest.filter(|latest| latest.source == Source::Api).or(current))
}

/// Keeps the latest version of a name in view while another is in force. For a file's, it returns
/// whether it is held now, unless an earlier rollback holds what the file has.
fn hold_unless_in_force(
    writer: &mut Writer<'_>,
    name: &str,
    suspect: &Suspect,
) -> db::Result<Option<bool>> {
    let Some((_, latest)) = suspect.versions.last() else { return Ok(None) };
    let is_held = !is_in_force(Some(latest), writer.reader.record(name)?.as_ref());
    if latest.source == Source::Api {
        return writer.set_held(name, is_held.then_some(latest)).map(|()| None);
    }

    let digest = Record::digest_in_files(Some(latest));
    if writer.reader.hold(name)?.is_some_and(|earlier| earlier != digest) {
        return Ok(None);
    }
    writer.set_hold(name, is_held.then_some(digest)).map(|()| Some(is_held))
}

fn only_trials_follow(writer: &Writer<'_>, generation: u64) -> db::Result<bool> {
    for number in generation + 1..=writer.head.generation {
        if writer.reader.generation(number)?.is_some_and(|later| later.cause != Cause::Crash) {
            return Ok(false);
        }
    }
    Ok(true)
}
