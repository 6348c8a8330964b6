//! One tenant's way from suspicion through quarantine and probation back to normal.

use std::sync::Arc;
use std::time::Duration;

use super::{Case, Evidence, Verdict, Withheld, pins};
use crate::{Event, Pool, PoolTenant, TenantState, Time};

/// A tenant that harms its worker in quarantine is refused for this long, and twice as long each time.
const FIRST_BAR: Duration = Duration::from_secs(4);
const MAX_BAR: Duration = Duration::from_secs(256);
const MAX_QUIET: Duration = Duration::from_secs(3600);

/// After probation, a new verdict within this time counts as a relapse.
const RELAPSE_WINDOW: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CaseStage {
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
    pub(super) fn tenant_state(self) -> TenantState {
        match self {
            Self::Suspect | Self::Spared(_) => TenantState::Suspect,
            Self::Quarantined { .. } => TenantState::Quarantined,
            Self::Probation => TenantState::Probation,
            Self::Normal => TenantState::Normal,
        }
    }
}

pub(super) struct CaseState {
    pub(super) tenant: Arc<PoolTenant>,
    pub(super) stage: CaseStage,
    /// When the stage ends if nothing more happens.
    pub(super) until: Time,
    pub(super) verdicts: u32,
    bars: u32,
    /// As it stood at the verdict.
    pub(super) evidence: Option<Evidence>,
}

fn doubled(span: Duration, times: u32, ceiling: Duration) -> Duration {
    span.saturating_mul(2u32.saturating_pow(times)).min(ceiling.max(span))
}

impl CaseState {
    pub(super) fn new(tenant: Arc<PoolTenant>) -> Self {
        Self {
            tenant,
            stage: CaseStage::Normal,
            until: Time::ZERO,
            verdicts: 0,
            bars: 0,
            evidence: None,
        }
    }

    /// Sets how the tenant is routed. A suspect is pinned afterwards.
    pub(super) fn enter(&mut self, pool: &Pool, stage: CaseStage, until: Time) {
        let state = stage.tenant_state();
        match state {
            TenantState::Quarantined => self.confine(pool),
            _ => pins::set(pool, &self.tenant, &[], true),
        }

        self.tenant.set_state(state);
        self.tenant.counters.barred_until.set(Time::ZERO);
        self.stage = stage;
        self.until = until;
        self.bars = 0;
    }

    /// The first member is the highest-scoring one, so every router picks the same.
    pub(super) fn confine(&self, pool: &Pool) {
        pins::set(pool, &self.tenant, if pool.spec.quarantine.has_pool { &[] } else { &[0] }, true);
    }

    pub(super) fn quiet_period(&self, pool: &Pool) -> Duration {
        doubled(pool.spec.quarantine.quiet, self.verdicts.saturating_sub(1), MAX_QUIET)
    }

    /// A tenant with a verdict was present at another harm.
    pub(super) fn on_repeat_harm(&mut self, pool: &Pool, now: Time, events: &mut Vec<Event>) {
        let barred_until = &self.tenant.counters.barred_until;
        if matches!(self.stage, CaseStage::Quarantined { .. }) && barred_until.get() <= now {
            let span = doubled(FIRST_BAR, self.bars, MAX_BAR);
            barred_until.set(now + span);
            self.bars += 1;
            events.push(Event::Barred { tenant: self.tenant.name().clone(), span });
        }
        self.until = self.until.max(barred_until.get().max(now) + self.quiet_period(pool));
    }

    /// Moves on from a stage whose time is up. Returns whether the case is still needed.
    pub(super) fn expire(&mut self, pool: &Pool, now: Time, events: &mut Vec<Event>) -> bool {
        let tenant = self.tenant.name().clone();
        let (stage, span, event) = match self.stage {
            CaseStage::Normal => return false,
            CaseStage::Suspect | CaseStage::Spared(_) => {
                (CaseStage::Normal, RELAPSE_WINDOW, Event::Cleared { tenant })
            }
            CaseStage::Quarantined { manual: false } => {
                (CaseStage::Probation, pool.spec.quarantine.probation, Event::Probation { tenant })
            }
            CaseStage::Quarantined { manual: true } | CaseStage::Probation => {
                (CaseStage::Normal, RELAPSE_WINDOW, Event::Released { tenant, manual: false })
            }
        };

        events.push(event);
        self.enter(pool, stage, now + span);
        if stage == CaseStage::Normal {
            self.evidence = None;
        }
        stage != CaseStage::Normal || self.verdicts > 0
    }

    pub(super) fn to_case(&self, now: Time, live_evidence: impl FnOnce() -> Evidence) -> Case {
        let ends = Some(self.until)
            .filter(|&until| until != Time::NEVER && self.stage != CaseStage::Normal);
        let verdict = |manual: bool, on_probation| {
            let relapses = self.verdicts.saturating_sub(1);
            Some(Verdict { manual, on_probation, expires: ends.filter(|_| manual), relapses })
        };
        let (verdict, withheld) = match self.stage {
            CaseStage::Quarantined { manual } => (verdict(manual, false), None),
            CaseStage::Probation => (verdict(false, true), None),
            CaseStage::Spared(why) => (None, Some(why)),
            CaseStage::Suspect | CaseStage::Normal => (None, None),
        };

        let barred_until =
            Some(self.tenant.counters.barred_until.get()).filter(|&until| now < until);
        let evidence = self.evidence.clone().unwrap_or_else(live_evidence);
        Case {
            state: self.tenant.state(),
            verdict,
            withheld,
            improves_at: ends,
            barred_until,
            evidence,
        }
    }
}
