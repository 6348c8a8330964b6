//! Going back. A rollback is a generation like any other, so it can be rolled back too.

use super::commit::Changes;
use super::taster::Trial;
use super::{Keeper, Pen, Refusal, problem};
use crate::store::db::{Cause, Change, Generation, Record, SETTINGS, View};

#[derive(Clone, Copy)]
pub enum Undo {
    /// The newest change that has not been undone yet.
    Last,
    /// All that came after this generation.
    After(u64),
    /// This generation alone, for the tenants that are still as it left them.
    Only(u64),
}

impl Keeper {
    /// `None` if that changes nothing.
    pub fn roll_back(&self, undo: Undo) -> Result<Option<Generation>, Refusal> {
        self.noting_damage(self.undo(&mut *self.pen()?, undo, Cause::Rollback))
    }

    pub(super) fn undo(
        &self,
        pen: &mut Pen,
        undo: Undo,
        cause: Cause,
    ) -> Result<Option<Generation>, Refusal> {
        let view = self.fleet.catalog.view();
        let newest = view.head()?.generation;
        let (undone, restores) = match undo {
            Undo::Last => (origin(&view, newest)?..=newest, true),
            Undo::After(target) => (target.saturating_add(1)..=newest, true),
            Undo::Only(generation) => (generation..=generation, false),
        };
        let target = undone.start().saturating_sub(1);
        if target == 0 || target > newest {
            let help = "`iris rollback --list` shows the generations";
            return Err(Refusal::NotFound(problem(
                "there is no such generation to go back to",
                help,
            )));
        }
        let mut changes = Changes::new();
        for number in undone.rev() {
            kept(&view, number)?;
            for (name, Change { before, after }) in view.changes(number)? {
                if restores || view.record(&name)? == after {
                    changes.insert(name, before);
                }
            }
        }

        let stored = view.record(SETTINGS)?.map(|record| record.config);
        let restored = changes.get(SETTINGS).cloned().flatten().map(|record| record.config);
        let settings = restored.or(stored.clone()).unwrap_or_default();
        let (mut trials, mut holds) = (Vec::new(), Vec::new());
        for (name, new) in &changes {
            let old = view.record(name)?;
            // Or the next look at the files would undo this.
            if let (Some(digest), None) =
                (Record::hold(old.as_ref(), new.as_ref()), view.hold(name)?)
            {
                holds.push((name.clone(), digest));
            }
            let new = new.as_ref().map(|new| (new.source, new.config.clone()));
            trials.extend((name != SETTINGS).then(|| Trial {
                name: name.clone(),
                old: old.map(|old| old.config),
                new,
            }));
        }
        self.taste(stored.as_ref(), &settings, trials)?
            .into_iter()
            .try_for_each(|tasted| tasted.map(drop))?;
        self.refuse_to_strand(&view, stored.as_ref(), &settings, &changes)?;

        let prepared = self.prepare(pen, &settings)?;
        let made = self.commit(pen, prepared, |writer| {
            holds.iter().try_for_each(|(name, digest)| writer.set_hold(name, Some(*digest)))?;
            let made = writer.apply(changes, cause, restores.then_some(target), None)?;
            // A crash must not undo the return to what has baked.
            let others_bake = (writer.head.good + 1..=newest).any(|number| number != target + 1);
            let is_all_baked = if restores { target <= writer.head.good } else { !others_bake };
            if is_all_baked {
                (writer.head.good, writer.head.starts) = (writer.head.generation, 0);
            }
            Ok(made)
        })?;
        let held = &mut self.findings.lock().held;
        held.extend(holds.into_iter().map(|(name, _)| name));
        held.sort();
        Ok(made.inspect(|made| self.announce(made)))
    }
}

fn kept(view: &View, number: u64) -> Result<Generation, Refusal> {
    view.generation(number)?.ok_or_else(|| {
        let help = "`iris rollback --list` shows those that are; reload.generations says how many";
        Refusal::NotFound(problem(format!("generation {number} is not kept"), help))
    })
}

/// The generation that first had the state of this one.
fn origin(view: &View, mut number: u64) -> Result<u64, Refusal> {
    while let Some(restored) = kept(view, number)?.restores.filter(|&restored| restored < number) {
        number = restored;
    }
    Ok(number)
}
