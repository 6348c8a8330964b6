//! One tenant's way from suspicion through quarantine and probation back to normal.

use std::sync::Arc;
use std::time::Duration;

use super::{Case, Evidence, Verdict, Withheld, pins};
use crate::{Event, Pool, Standing, Tenant, Time};

/// A tenant that harms its worker in quarantine is refused for this long, and twice as long each time.
const FIRST_BAR: Duration = Duration::from_secs(4);
const MAX_BAR: Duration = Duration::from_secs(256);
const MAX_QUIET: Duration = Duration::from_secs(3600);

/// After probation, a new verdict within this time counts as a relapse.
const GRUDGE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Suspect,
    Spared(Withheld),
    Quarantined {
        manual: bool,
    },
    Probation,
    /// Back to normal, with its relapses remembered.
    Served,
}

pub(super) struct File {
    pub(super) tenant: Arc<Tenant>,
    pub(super) stage: Stage,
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

impl File {
    pub(super) fn new(tenant: Arc<Tenant>) -> Self {
        Self {
            tenant,
            stage: Stage::Served,
            until: Time::ZERO,
            verdicts: 0,
            bars: 0,
            evidence: None,
        }
    }

    /// Sets how the tenant is routed. A suspect is pinned afterwards.
    pub(super) fn enter(&mut self, pool: &Pool, stage: Stage, until: Time) {
        let standing = match stage {
            Stage::Suspect | Stage::Spared(_) => Standing::Suspect,
            Stage::Quarantined { .. } => Standing::Quarantined,
            Stage::Probation => Standing::Probation,
            Stage::Served => Standing::Normal,
        };
        match standing {
            Standing::Quarantined => self.confine(pool),
            _ => pins::set(pool, &self.tenant, &[], true),
        }
        self.tenant.set_standing(standing);
        self.tenant.habits.lock().gate.barred_until = Time::ZERO;
        (self.stage, self.until, self.bars) = (stage, until, 0);
    }

    /// The first place is the highest-scoring one, so every router picks the same.
    pub(super) fn confine(&self, pool: &Pool) {
        pins::set(pool, &self.tenant, if pool.spec.quarantine.has_pool { &[] } else { &[0] }, true);
    }

    pub(super) fn quiet_spell(&self, pool: &Pool) -> Duration {
        doubled(pool.spec.quarantine.quiet, self.verdicts.saturating_sub(1), MAX_QUIET)
    }

    /// A tenant with a verdict was present at another harm.
    pub(super) fn offend(&mut self, pool: &Pool, now: Time, events: &mut Vec<Event>) {
        let gate = &mut self.tenant.habits.lock().gate;
        if matches!(self.stage, Stage::Quarantined { .. }) && gate.barred_until <= now {
            let span = doubled(FIRST_BAR, self.bars, MAX_BAR);
            (gate.barred_until, self.bars) = (now + span, self.bars + 1);
            events.push(Event::Barred { tenant: self.tenant.name().clone(), span });
        }
        self.until = self.until.max(gate.barred_until.max(now) + self.quiet_spell(pool));
    }

    /// Moves on from a stage whose time is up. Returns whether the file is still needed.
    pub(super) fn lapse(&mut self, pool: &Pool, now: Time, events: &mut Vec<Event>) -> bool {
        let tenant = self.tenant.name().clone();
        let (stage, span, event) = match self.stage {
            Stage::Served => return false,
            Stage::Suspect | Stage::Spared(_) => (Stage::Served, GRUDGE, Event::Cleared { tenant }),
            Stage::Quarantined { manual: false } => {
                (Stage::Probation, pool.spec.quarantine.probation, Event::Probation { tenant })
            }
            Stage::Quarantined { manual: true } | Stage::Probation => {
                (Stage::Served, GRUDGE, Event::Released { tenant, manual: false })
            }
        };
        events.push(event);
        self.enter(pool, stage, now + span);
        if stage == Stage::Served {
            self.evidence = None;
        }
        stage != Stage::Served || self.verdicts > 0
    }

    pub(super) fn case(&self, now: Time, live_evidence: impl FnOnce() -> Evidence) -> Case {
        let ends =
            Some(self.until).filter(|&until| until != Time::NEVER && self.stage != Stage::Served);
        let verdict = |manual: bool, on_probation| {
            let relapses = self.verdicts.saturating_sub(1);
            Some(Verdict { manual, on_probation, expires: ends.filter(|_| manual), relapses })
        };
        let (verdict, withheld) = match self.stage {
            Stage::Quarantined { manual } => (verdict(manual, false), None),
            Stage::Probation => (verdict(false, true), None),
            Stage::Spared(why) => (None, Some(why)),
            Stage::Suspect | Stage::Served => (None, None),
        };
        let barred_until =
            Some(self.tenant.habits.lock().gate.barred_until).filter(|&until| now < until);
        let evidence = self.evidence.clone().unwrap_or_else(live_evidence);
        Case {
            standing: self.tenant.standing(),
            verdict,
            withheld,
            improves_at: ends,
            barred_until,
            evidence,
        }
    }
}
