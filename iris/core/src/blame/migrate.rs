//! Carrying cases over when a pool or a tenant's policy changes.

use std::sync::Arc;

use super::case::{CaseStage, CaseState};
use super::{Blame, Withheld, pins};
use crate::{Event, Pool, PoolTenant, Time};

impl Blame {
    pub(crate) fn tenants(&self) -> Vec<Arc<PoolTenant>> {
        self.cases.values().map(|case| case.tenant.clone()).collect()
    }

    /// The workers that evidence names.
    pub(crate) fn cited_workers(&self) -> impl Iterator<Item = usize> {
        let evidence = self.cases.values().filter_map(|case| case.evidence.as_ref());
        let exhibits = evidence.flat_map(|evidence| &evidence.exhibits).map(|seen| seen.worker);
        self.incident_log.incidents.iter().map(|incident| incident.worker).chain(exhibits)
    }

    /// With another seed, every tenant is somewhere else.
    pub(crate) fn forget_harms(&mut self) {
        self.incident_log = Default::default();
    }

    /// Moves a tenant's case, if it has one, to its new state.
    pub(crate) fn follow(&mut self, pool: &Pool, old: &PoolTenant, new: &Arc<PoolTenant>) {
        let Some(mut case) = self.cases.remove(&old.id) else { return };
        let pinned_in = |tenant: &PoolTenant| -> Vec<usize> {
            let workers = tenant.footprint().enumerate();
            workers.filter(|&(_, w)| old.pins().any(|pin| pin == w)).map(|(at, _)| at).collect()
        };

        // Its requests that are still queued stay confined.
        pins::set(pool, old, &pinned_in(old), false);
        pins::set(pool, new, &pinned_in(new), true);

        case.tenant = new.clone();
        case.reconsider(pool, &mut self.events);
        self.cases.insert(new.id, case);
    }

    pub(crate) fn reconsider_all(&mut self, pool: &Pool) {
        self.cases.values_mut().for_each(|case| case.reconsider(pool, &mut self.events));
    }
}

impl CaseState {
    /// Brings how the tenant is routed in line with the policies now in force.
    fn reconsider(&mut self, pool: &Pool, events: &mut Vec<Event>) {
        let immunity = Blame::immunity(pool, &self.tenant);
        let is_immune = matches!(immunity, Some(Withheld::Observing | Withheld::Exempt));
        match self.stage {
            CaseStage::Quarantined { manual: false } if is_immune => {
                self.enter(pool, CaseStage::Normal, Time::ZERO);
                events.push(Event::Released { tenant: self.tenant.name().clone(), manual: false });
            }
            CaseStage::Quarantined { .. } => self.confine(pool),
            _ if is_immune => pins::set(pool, &self.tenant, &[], true),
            _ => {}
        }
    }
}
