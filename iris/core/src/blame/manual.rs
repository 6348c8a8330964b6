//! An operator's queries and commands. The events of a command come with the next tick.

use std::sync::Arc;

use super::case::CaseStage;
use super::witness::RECENT;
use super::{Blame, Case, Evidence, Verdict};
use crate::subject::SubjectKey;
use crate::{Accused, Event, IncidentReport, Pool, PoolTenant, Subject, TenantState, Time};

impl Blame {
    fn evidence(&self, key: SubjectKey) -> Evidence {
        let prior = self.prior(key, self.alternatives().any(|other| other == key));
        self.incident_log.evidence(key, self.incident_log.score(key, prior))
    }
}

impl Pool {
    pub fn case(&self, subject: impl Into<Subject>, now: Time) -> Case {
        let key = self.key_of(&subject.into());
        let blame = self.blame.lock();
        match blame.cases.get(&key) {
            Some(case) => case.to_case(now, || blame.evidence(key)),
            None => Case {
                state: TenantState::Normal,
                since: Time::ZERO,
                verdict: None,
                withheld: None,
                improves_at: None,
                barred_until: None,
                evidence: blame.evidence(key),
            },
        }
    }

    /// The tenants whose own state is not normal.
    pub fn accused(&self) -> Vec<Arc<PoolTenant>> {
        let blame = self.blame.lock();
        let open = blame.cases.values().filter(|case| case.stage != CaseStage::Normal);
        open.filter_map(|case| case.accused.whole_tenant().cloned()).collect()
    }

    /// The subjects of every kind that are in quarantine, on probation or spared, with their states.
    pub fn convicted(&self) -> Vec<(Subject, TenantState)> {
        let blame = self.blame.lock();
        let cases = blame.cases.values();
        let convicted =
            cases.filter(|case| !matches!(case.stage, CaseStage::Normal | CaseStage::Suspect));
        convicted.map(|case| (case.accused.subject.clone(), case.stage.state())).collect()
    }

    /// Holds in every mode, and for exempt tenants too.
    pub fn quarantine(&self, tenant: &Arc<PoolTenant>, expires: Option<Time>) {
        let blame = &mut *self.blame.lock();
        let case = blame.case_mut(&tenant.into());
        case.enter(self, CaseStage::Quarantined { manual: true }, expires.unwrap_or(Time::NEVER));
        case.since = self.clock.get();
        blame.events.push(Event::Quarantined { subject: tenant.into(), manual: true });
    }

    /// Drops the case and its evidence. Returns whether there was one.
    pub fn release(&self, subject: impl Into<Subject>) -> bool {
        let subject = subject.into();
        let key = self.key_of(&subject);
        let blame = &mut *self.blame.lock();
        let open = blame.cases.get_mut(&key).filter(|case| case.stage != CaseStage::Normal);
        let Some(case) = open else { return false };

        case.enter(self, CaseStage::Normal, Time::ZERO);
        blame.cases.remove(&key);
        blame.incident_log.explain(key, RECENT);
        blame.events.push(Event::Released { subject, manual: true });
        blame.publish(self);
        true
    }

    /// Releases a tenant, and its patterns and clients. Returns those that had a case.
    pub fn release_tenant(&self, name: &str) -> Vec<Subject> {
        let id = self.placement().tenant_hash(name);
        let mut subjects: Vec<_> =
            self.blame.lock().cases_of(id).map(|(_, case)| case.accused.subject.clone()).collect();
        subjects.retain(|subject| self.release(subject.clone()));
        subjects
    }

    /// Puts a verdict from before a restart back in force, unless the config now rules it out. Its
    /// quiet period or probation starts anew.
    pub fn restore(
        &self,
        accused: impl Into<Accused>,
        verdict: &Verdict,
        evidence: Evidence,
        now: Time,
    ) {
        let accused = accused.into();
        if !verdict.manual && Blame::is_immune(self, &accused) {
            return;
        }

        let blame = &mut *self.blame.lock();
        let case = blame.case_mut(&accused);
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
        case.since = verdict.since;
        case.evidence = Some(evidence);
        if let Some(restraint) = &case.restraint {
            self.restraints.add(accused.key(), restraint);
        }
    }

    /// Takes over another router's quarantine, and returns whether it is new here. It makes no event,
    /// so it is not passed on again. `max_share` was that router's to apply: this one may be idle.
    pub fn adopt(
        &self,
        accused: impl Into<Accused>,
        manual: bool,
        until: Time,
        relapses: u32,
    ) -> bool {
        let accused = accused.into();
        if !manual && Blame::is_immune(self, &accused) {
            return false;
        }

        let blame = &mut *self.blame.lock();
        let evidence = blame.evidence(accused.key());
        let case = blame.case_mut(&accused);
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
        case.since = self.clock.get();
        if !manual {
            case.evidence = Some(evidence);
            blame.incident_log.explain(accused.key(), RECENT);
        }
        blame.publish(self);
        true
    }

    /// For a harm in the pool that serves this pool's quarantine.
    pub fn note_harm_in_quarantine_pool(&self, incident: &IncidentReport, now: Time) {
        let Blame { cases, events, .. } = &mut *self.blame.lock();
        for case in
            cases.values_mut().filter(|case| matches!(case.stage, CaseStage::Quarantined { .. }))
        {
            let subject = &case.accused.subject;
            if incident
                .requests
                .iter()
                .any(|request| subject.covers(&request.tenant, &request.label))
            {
                case.on_repeat_harm(self, now, events);
            }
        }
    }

    fn key_of(&self, subject: &Subject) -> SubjectKey {
        let id = subject.tenant.as_deref().map(|name| self.placement().tenant_hash(name));
        SubjectKey::new(id, subject)
    }
}
