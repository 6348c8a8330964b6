//! An operator's queries and commands. The events of a command come with the next tick.

use std::sync::Arc;

use super::case::CaseStage;
use super::{Blame, Case, Evidence, Verdict, Withheld};
use crate::{Event, Pool, PoolTenant, TenantState, Time};

impl Pool {
    pub fn case(&self, tenant: &PoolTenant, now: Time) -> Case {
        let blame = self.blame.lock();
        let evidence = || blame.incident_log.evidence(tenant, blame.needed(tenant));
        match blame.cases.get(&tenant.id) {
            Some(case) => case.to_case(now, evidence),
            None => Case {
                state: TenantState::Normal,
                verdict: None,
                withheld: None,
                improves_at: None,
                barred_until: None,
                evidence: evidence(),
            },
        }
    }

    /// The tenants whose state is not normal.
    pub fn accused(&self) -> Vec<Arc<PoolTenant>> {
        let blame = self.blame.lock();
        let open = blame.cases.values().filter(|case| case.stage != CaseStage::Normal);
        open.map(|case| case.tenant.clone()).collect()
    }

    /// Holds in every mode, and for exempt tenants too.
    pub fn quarantine(&self, tenant: &Arc<PoolTenant>, expires: Option<Time>) {
        let blame = &mut *self.blame.lock();
        let until = expires.unwrap_or(Time::NEVER);
        blame.case_mut(tenant).enter(self, CaseStage::Quarantined { manual: true }, until);
        blame.events.push(Event::Quarantined { tenant: tenant.name().clone(), manual: true });
    }

    /// Drops the case and its evidence. Returns whether there was one.
    pub fn release(&self, tenant: &PoolTenant) -> bool {
        let blame = &mut *self.blame.lock();
        let open = blame.cases.get_mut(&tenant.id).filter(|case| case.stage != CaseStage::Normal);
        let Some(case) = open else { return false };

        case.enter(self, CaseStage::Normal, Time::ZERO);
        blame.cases.remove(&tenant.id);
        blame.incident_log.explain(tenant.id);
        blame.events.push(Event::Released { tenant: tenant.name().clone(), manual: true });
        true
    }

    /// Puts a verdict from before a restart back in force, unless the config now rules it out. Its
    /// quiet period or probation starts anew.
    pub fn restore(
        &self,
        tenant: &Arc<PoolTenant>,
        verdict: &Verdict,
        evidence: Evidence,
        now: Time,
    ) {
        let immunity = Blame::immunity(self, tenant);
        if !verdict.manual && matches!(immunity, Some(Withheld::Observing | Withheld::Exempt)) {
            return;
        }

        let blame = &mut *self.blame.lock();
        let case = blame.case_mut(tenant);
        case.verdicts = verdict.relapses.saturating_add(u32::from(!verdict.manual));
        let (stage, until) = match (verdict.manual, verdict.on_probation) {
            (true, _) => {
                (CaseStage::Quarantined { manual: true }, verdict.expires.unwrap_or(Time::NEVER))
            }
            (false, true) => (CaseStage::Probation, now + self.spec.quarantine.probation),
            (false, false) => {
                (CaseStage::Quarantined { manual: false }, now + case.quiet_period(self))
            }
        };
        case.enter(self, stage, until);
        case.evidence = Some(evidence);
    }

    /// Takes over another router's quarantine, and returns whether it is new here. It makes no event,
    /// so it is not passed on again. `max_share` was that router's to apply: this one may be idle.
    pub fn adopt(
        &self,
        tenant: &Arc<PoolTenant>,
        manual: bool,
        until: Time,
        relapses: u32,
    ) -> bool {
        let immunity = Blame::immunity(self, tenant);
        if !manual && matches!(immunity, Some(Withheld::Observing | Withheld::Exempt)) {
            return false;
        }

        let blame = &mut *self.blame.lock();
        let evidence = blame.incident_log.evidence(tenant, blame.needed(tenant));
        let case = blame.case_mut(tenant);
        let stage = CaseStage::Quarantined { manual };
        if !manual {
            if case.stage == (CaseStage::Quarantined { manual: true }) {
                return false;
            }
            case.verdicts = case.verdicts.max(relapses.saturating_add(1));
        }
        if case.stage == stage {
            // Harm that was seen here may have extended a verdict.
            case.until = if manual { until } else { case.until.max(until) };
            return false;
        }

        case.enter(self, stage, until);
        if !manual {
            case.evidence = Some(evidence);
            blame.incident_log.explain(tenant.id);
        }
        true
    }

    /// A tenant was present at a harm in the pool that serves this pool's quarantine.
    pub fn note_harm_in_quarantine_pool(&self, name: &str, now: Time) {
        let Blame { cases, events, .. } = &mut *self.blame.lock();
        let case = cases.get_mut(&self.placement().tenant_hash(name));
        if let Some(case) = case.filter(|case| matches!(case.stage, CaseStage::Quarantined { .. }))
        {
            case.on_repeat_harm(self, now, events);
        }
    }
}
