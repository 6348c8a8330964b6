//! One subject's way from suspicion through quarantine and probation back to normal.

use std::sync::Arc;
use std::time::Duration;

use super::restraints::{Gate, Restraint};
use super::witness::RECENT;
use super::{Case, Evidence, Verdict, Withheld, pins};
use crate::subject::SubjectKey;
use crate::time::SharedTime;
use crate::{Accused, Event, Pool, TenantState, Time};

/// A subject that does harm in quarantine is refused for this long, and twice as long each time.
const FIRST_BAR: Duration = Duration::from_secs(4);
const MAX_BAR: Duration = Duration::from_secs(256);
const MAX_QUIET: Duration = Duration::from_secs(3600);

/// After probation, a new verdict within this time counts as a relapse.
const RELAPSE_WINDOW: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CaseStage {
    /// Only for a whole tenant.
    Suspect,
    Spared(Withheld),
    Quarantined {
        manual: bool,
    },
    Probation,
    /// Back to normal, with its relapses remembered.
    Normal,
}

impl CaseStage {
    pub(super) fn state(self) -> TenantState {
        match self {
            Self::Suspect | Self::Spared(_) => TenantState::Suspect,
            Self::Quarantined { .. } => TenantState::Quarantined,
            Self::Probation => TenantState::Probation,
            Self::Normal => TenantState::Normal,
        }
    }

    pub(super) fn is_restrained(self) -> bool {
        matches!(self, Self::Quarantined { .. } | Self::Probation)
    }
}

pub(super) struct CaseState {
    pub(super) accused: Accused,
    pub(super) stage: CaseStage,
    /// When its latest verdict fell.
    pub(super) since: Time,
    /// When the stage ends if nothing more happens.
    pub(super) until: Time,
    pub(super) verdicts: u32,
    bars: u32,
    /// As it stood at the verdict.
    pub(super) evidence: Option<Evidence>,
    /// The window of that evidence, and what else [`Culprit`](super::culprit::Culprit) said.
    pub(super) window: usize,
    pub(super) alternatives: Vec<SubjectKey>,
    pub(super) is_ever_served: bool,
    /// `None` for a whole tenant, which is restrained through its own state.
    pub(super) restraint: Option<Arc<Restraint>>,
}

fn doubled(span: Duration, times: u32, ceiling: Duration) -> Duration {
    span.saturating_mul(2u32.saturating_pow(times)).min(ceiling.max(span))
}

impl CaseState {
    pub(super) fn new(accused: Accused) -> Self {
        let restraint = || Arc::new(Restraint::new(accused.subject.pattern));
        Self {
            restraint: accused.whole_tenant().is_none().then(restraint),
            accused,
            stage: CaseStage::Normal,
            since: Time::ZERO,
            until: Time::ZERO,
            verdicts: 0,
            bars: 0,
            evidence: None,
            window: RECENT,
            alternatives: Vec::new(),
            is_ever_served: false,
        }
    }

    /// Sets how the subject is routed. A suspect is pinned afterwards.
    pub(super) fn enter(&mut self, pool: &Pool, stage: CaseStage, until: Time) {
        if let Some(tenant) = self.accused.whole_tenant() {
            match stage {
                CaseStage::Quarantined { .. } => self.confine(pool),
                _ => pins::set(pool, tenant, &[], true),
            }
            tenant.set_state(stage.state());
        }
        if let Some(restraint) = &self.restraint {
            restraint.set_gate(match stage {
                CaseStage::Quarantined { .. } => Gate::Refusing,
                CaseStage::Probation => Gate::OnTrial(Default::default()),
                _ => Gate::Unrestricted,
            });
        }

        self.bar().inspect(|bar| bar.set(Time::ZERO));
        self.stage = stage;
        self.until = until;
        self.bars = 0;
    }

    /// The first member is the highest-scoring one, so every router picks the same.
    pub(super) fn confine(&self, pool: &Pool) {
        if let Some(tenant) = self.accused.whole_tenant() {
            pins::set(pool, tenant, if pool.spec.quarantine.has_pool { &[] } else { &[0] }, true);
        }
    }

    pub(super) fn quiet_period(&self, pool: &Pool) -> Duration {
        doubled(pool.spec.quarantine.quiet, self.verdicts.saturating_sub(1), MAX_QUIET)
    }

    pub(super) fn barred_until(&self) -> Time {
        self.bar().map_or(Time::ZERO, SharedTime::get)
    }

    /// A subject with a verdict did harm in the place to which it is confined.
    pub(super) fn on_repeat_harm(&mut self, pool: &Pool, now: Time, events: &mut Vec<Event>) {
        if matches!(self.stage, CaseStage::Quarantined { .. }) && self.barred_until() <= now {
            let span = doubled(FIRST_BAR, self.bars, MAX_BAR);
            self.bar().inspect(|bar| bar.set(now + span));
            self.bars += 1;
            events.push(Event::Barred { subject: self.accused.subject.clone(), span });
        }
        self.restart_quiet_period(pool, now);
    }

    pub(super) fn restart_quiet_period(&mut self, pool: &Pool, now: Time) {
        self.until = self.until.max(self.barred_until().max(now) + self.quiet_period(pool));
    }

    /// Moves on from a stage whose time is up. Returns whether the case is still needed.
    pub(super) fn expire(&mut self, pool: &Pool, now: Time, events: &mut Vec<Event>) -> bool {
        let subject = self.accused.subject.clone();
        let (stage, span, event) = match self.stage {
            CaseStage::Normal => return false,
            CaseStage::Suspect | CaseStage::Spared(_) => {
                (CaseStage::Normal, RELAPSE_WINDOW, Event::Cleared { subject })
            }
            CaseStage::Quarantined { manual: false } => {
                (CaseStage::Probation, pool.spec.quarantine.probation, Event::Probation { subject })
            }
            CaseStage::Quarantined { manual: true } | CaseStage::Probation => {
                (CaseStage::Normal, RELAPSE_WINDOW, Event::Released { subject, manual: false })
            }
        };

        events.push(event);
        self.enter(pool, stage, now + span);
        if stage == CaseStage::Normal {
            self.evidence = None;
            self.alternatives = Vec::new();
        }
        stage != CaseStage::Normal || self.verdicts > 0
    }

    /// Ends a verdict that no operator passed, ahead of its time.
    pub(super) fn lift(&mut self, pool: &Pool, events: &mut Vec<Event>) {
        self.enter(pool, CaseStage::Normal, Time::ZERO);
        events.push(Event::Released { subject: self.accused.subject.clone(), manual: false });
    }

    pub(super) fn to_case(&self, now: Time, live_evidence: impl FnOnce() -> Evidence) -> Case {
        let ends = Some(self.until)
            .filter(|&until| until != Time::NEVER && self.stage != CaseStage::Normal);
        let verdict = |manual: bool, on_probation| {
            let relapses = self.verdicts.saturating_sub(1);
            let expires = ends.filter(|_| manual);
            Some(Verdict { manual, on_probation, since: self.since, expires, relapses })
        };
        let (verdict, withheld) = match self.stage {
            CaseStage::Quarantined { manual } => (verdict(manual, false), None),
            CaseStage::Probation => (verdict(false, true), None),
            CaseStage::Spared(why) => (None, Some(why)),
            CaseStage::Suspect | CaseStage::Normal => (None, None),
        };

        Case {
            state: self.stage.state(),
            since: self.since,
            verdict,
            withheld,
            improves_at: ends,
            barred_until: Some(self.barred_until()).filter(|&until| now < until),
            evidence: self.evidence.clone().unwrap_or_else(live_evidence),
        }
    }

    fn bar(&self) -> Option<&SharedTime> {
        let of_tenant = self.accused.whole_tenant().map(|tenant| &tenant.counters.barred_until);
        of_tenant.or(self.restraint.as_ref().map(|restraint| &restraint.barred_until))
    }
}
