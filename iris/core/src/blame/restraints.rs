//! The verdicts on patterns and clients, as the path of a request sees them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::witness::RECENT_SPAN;
use crate::subject::SubjectKey;
use crate::time::SharedTime;
use crate::{Pattern, Pool, PoolTenant, Refusal, RequestLabel, Subject, Time};

/// Requests that must do no harm, one after the other, before all are let through.
const TRIALS: u8 = 3;

/// After a trial, in case it kills later or the worker hangs.
const TRIAL_PAUSE: Duration = RECENT_SPAN.saturating_mul(2);

/// So many subjects may be denied retries at once. The oldest give way.
const MAX_NOT_TO_RETRY: usize = 32;

/// Held by a request that was let through as a trial, until it ends.
pub(crate) type TrialPermit = Arc<()>;

#[derive(Default)]
pub(crate) struct Restraints {
    /// Saves the lock while there are none.
    in_use: AtomicBool,
    /// By subject, without its pattern.
    index: RwLock<HashMap<SubjectKey, Vec<Arc<Restraint>>>>,
    /// With the time at which that ends.
    not_to_retry: Mutex<Vec<(Subject, Time)>>,
}

#[derive(Debug, Default)]
pub(super) struct Restraint {
    pattern: Option<Pattern>,
    /// It has done harm in the quarantine pool, and is refused until then.
    pub(super) barred_until: SharedTime,
    gate: Mutex<Gate>,
}

/// A circuit breaker's three states.
#[derive(Debug, Default)]
pub(super) enum Gate {
    #[default]
    Unrestricted,
    Refusing,
    OnTrial(Trials),
}

#[derive(Debug, Default)]
pub(super) struct Trials {
    running: Option<Weak<()>>,
    next: Time,
    done: u8,
}

impl Restraint {
    pub(super) fn new(pattern: Option<Pattern>) -> Self {
        Self { pattern, ..Self::default() }
    }

    pub(super) fn set_gate(&self, gate: Gate) {
        *self.gate.lock() = gate;
    }

    pub(super) fn is_on_trial(&self) -> bool {
        matches!(*self.gate.lock(), Gate::OnTrial(_))
    }

    /// Notes the end of a trial, and opens the gate after the last.
    pub(super) fn advance(&self, now: Time) {
        let gate = &mut *self.gate.lock();
        let Gate::OnTrial(trials) = gate else { return };
        if trials.running.take_if(|permit| permit.strong_count() == 0).is_some() {
            trials.done += 1;
            trials.next = now + TRIAL_PAUSE;
        }
        if trials.done == TRIALS && now >= trials.next {
            *gate = Gate::Unrestricted;
        }
    }

    /// Without a place for a permit, no trial begins.
    fn lets_pass(&self, now: Time, permit: Option<&mut Option<TrialPermit>>) -> bool {
        match (&mut *self.gate.lock(), permit) {
            (Gate::Unrestricted, _) => true,
            (Gate::OnTrial(trials), Some(permit))
                if trials.running.is_none() && trials.done < TRIALS && now >= trials.next =>
            {
                trials.running = Some(Arc::downgrade(permit.get_or_insert_default()));
                true
            }
            _ => false,
        }
    }
}

impl Restraints {
    pub(super) fn replace<'a>(&self, all: impl Iterator<Item = (SubjectKey, &'a Arc<Restraint>)>) {
        let mut index = HashMap::<_, Vec<_>>::default();
        for (key, restraint) in all {
            index.entry(SubjectKey { pattern: None, ..key }).or_default().push(restraint.clone());
        }
        self.in_use.store(!index.is_empty(), Relaxed);
        *self.index.write() = index;
    }

    /// Thousands may be restored at a start, so this leaves the others alone.
    pub(super) fn add(&self, key: SubjectKey, restraint: &Arc<Restraint>) {
        let index = &mut *self.index.write();
        let known = index.entry(SubjectKey { pattern: None, ..key }).or_default();
        if !known.iter().any(|other| Arc::ptr_eq(other, restraint)) {
            known.push(restraint.clone());
        }
        self.in_use.store(true, Relaxed);
    }

    pub(super) fn deny_retries(&self, subject: Subject, until: Time) {
        let denied = &mut *self.not_to_retry.lock();
        denied.retain(|(other, _)| *other != subject);
        if denied.len() == MAX_NOT_TO_RETRY {
            denied.remove(0);
        }
        denied.push((subject, until));
    }

    /// A verdict or a release has settled whose harms those were.
    pub(super) fn allow_retries(&self) {
        self.not_to_retry.lock().clear();
    }

    pub(crate) fn denies_retry(
        &self,
        tenant: &PoolTenant,
        label: &RequestLabel,
        now: Time,
    ) -> bool {
        let denied = self.not_to_retry.lock();
        tenant.policy.quarantine
            && denied
                .iter()
                .any(|(subject, until)| now < *until && subject.covers(tenant.name(), label))
    }
}

impl Pool {
    /// Refuses a request whose pattern or client is in quarantine. If it is let through as a trial,
    /// it gets a `permit`. The requests of an exempt tenant always pass.
    #[inline]
    pub(crate) fn check_restraints(
        &self,
        tenant: &PoolTenant,
        label: &RequestLabel,
        now: Time,
        permit: Option<&mut Option<TrialPermit>>,
    ) -> Result<(), Refusal> {
        match self.restraints.in_use.load(Relaxed) && tenant.policy.quarantine {
            true => self.look_up_restraints(tenant, label, now, permit),
            false => Ok(()),
        }
    }

    fn look_up_restraints(
        &self,
        tenant: &PoolTenant,
        label: &RequestLabel,
        now: Time,
        mut permit: Option<&mut Option<TrialPermit>>,
    ) -> Result<(), Refusal> {
        let own = SubjectKey::of_tenant(tenant.id);
        let by_client = label.client.map(|client| SubjectKey { client: Some(client), ..own });
        let scopes = by_client.into_iter().chain([own]).flat_map(|key| [key.across_tenants(), key]);

        let index = self.restraints.index.read();
        for restraint in scopes.filter_map(|scope| index.get(&scope)).flatten() {
            let applies = restraint.pattern.as_ref().is_none_or(|own| own.covers(&label.pattern));
            if applies && !restraint.lets_pass(now, permit.as_deref_mut()) {
                let has_place =
                    self.spec.quarantine.has_pool && now >= restraint.barred_until.get();
                return Err(if has_place { Refusal::UseQuarantinePool } else { Refusal::Barred });
            }
        }
        Ok(())
    }
}
