//! What an operator can ask and order. The events of an order come with the next tick.

use std::sync::Arc;

use super::sentence::Stage;
use super::{Case, Court, Evidence, Verdict, Withheld};
use crate::{Event, Pool, Standing, Tenant, Time};

impl Pool {
    pub fn case(&self, tenant: &Tenant, now: Time) -> Case {
        let court = self.court.lock();
        let evidence = || court.docket.evidence(tenant, court.needed(tenant));
        match court.files.get(&tenant.id) {
            Some(file) => file.case(now, evidence),
            None => Case {
                standing: Standing::Normal,
                verdict: None,
                withheld: None,
                improves_at: None,
                barred_until: None,
                evidence: evidence(),
            },
        }
    }

    /// The tenants whose standing is not normal.
    pub fn accused(&self) -> Vec<Arc<Tenant>> {
        let court = self.court.lock();
        let open = court.files.values().filter(|file| file.stage != Stage::Served);
        open.map(|file| file.tenant.clone()).collect()
    }

    /// Holds in every mode, and for exempt tenants too.
    pub fn quarantine(&self, tenant: &Arc<Tenant>, expires: Option<Time>) {
        let court = &mut *self.court.lock();
        let until = expires.unwrap_or(Time::NEVER);
        court.file(tenant).enter(self, Stage::Quarantined { manual: true }, until);
        court.events.push(Event::Quarantined { tenant: tenant.name().clone(), manual: true });
    }

    /// Drops the case and its evidence. Returns whether there was one.
    pub fn release(&self, tenant: &Tenant) -> bool {
        let court = &mut *self.court.lock();
        let open = court.files.get_mut(&tenant.id).filter(|file| file.stage != Stage::Served);
        let Some(file) = open else { return false };
        file.enter(self, Stage::Served, Time::ZERO);
        court.files.remove(&tenant.id);
        court.docket.explain(tenant.id);
        court.events.push(Event::Released { tenant: tenant.name().clone(), manual: true });
        true
    }

    /// Puts a verdict from before a restart back in force, unless the config now rules it out. Its
    /// quiet spell or probation starts anew.
    pub fn restore(&self, tenant: &Arc<Tenant>, verdict: &Verdict, evidence: Evidence, now: Time) {
        let immunity = Court::immunity(self, tenant);
        if !verdict.manual && matches!(immunity, Some(Withheld::Observing | Withheld::Exempt)) {
            return;
        }
        let court = &mut *self.court.lock();
        let file = court.file(tenant);
        file.verdicts = verdict.relapses.saturating_add(u32::from(!verdict.manual));
        let (stage, until) = match (verdict.manual, verdict.on_probation) {
            (true, _) => {
                (Stage::Quarantined { manual: true }, verdict.expires.unwrap_or(Time::NEVER))
            }
            (false, true) => (Stage::Probation, now + self.spec.quarantine.probation),
            (false, false) => (Stage::Quarantined { manual: false }, now + file.quiet_spell(self)),
        };
        file.enter(self, stage, until);
        file.evidence = Some(evidence);
    }

    /// Takes over another router's quarantine, and returns whether it is new here. It makes no event,
    /// so it is not passed on again. `max_share` was that router's to apply: this one may be idle.
    pub fn adopt(&self, tenant: &Arc<Tenant>, manual: bool, until: Time, relapses: u32) -> bool {
        let immunity = Court::immunity(self, tenant);
        if !manual && matches!(immunity, Some(Withheld::Observing | Withheld::Exempt)) {
            return false;
        }
        let court = &mut *self.court.lock();
        let evidence = court.docket.evidence(tenant, court.needed(tenant));
        let (file, stage) = (court.file(tenant), Stage::Quarantined { manual });
        if !manual {
            if file.stage == (Stage::Quarantined { manual: true }) {
                return false;
            }
            file.verdicts = file.verdicts.max(relapses.saturating_add(1));
        }
        if file.stage == stage {
            // Harm that was seen here may have extended a verdict.
            file.until = if manual { until } else { file.until.max(until) };
            return false;
        }
        file.enter(self, stage, until);
        if !manual {
            file.evidence = Some(evidence);
            court.docket.explain(tenant.id);
        }
        true
    }

    /// A tenant was present at a harm in the pool that serves this pool's quarantine.
    pub fn note_harm_in_exile(&self, name: &str, now: Time) {
        let Court { files, events, .. } = &mut *self.court.lock();
        let file = files.get_mut(&self.placement().tenant_hash(name));
        if let Some(file) = file.filter(|file| matches!(file.stage, Stage::Quarantined { .. })) {
            file.offend(self, now, events);
        }
    }
}
