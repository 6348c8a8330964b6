//! Carrying cases over when a pool or a tenant's policy changes.

use std::sync::Arc;

use super::case::{CaseStage, CaseState};
use super::{Blame, pins};
use crate::{Event, Pool, PoolTenant};

impl Blame {
    pub(crate) fn tenants(&self) -> Vec<Arc<PoolTenant>> {
        self.cases.values().filter_map(|case| case.accused.tenant.clone()).collect()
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

    /// Moves the cases that name a tenant to its new state.
    pub(crate) fn follow(&mut self, pool: &Pool, old: &PoolTenant, new: &Arc<PoolTenant>) {
        let keys: Vec<_> = self.cases_of(old.id).map(|(&key, _)| key).collect();
        for key in keys {
            let Some(mut case) = self.cases.remove(&key) else { continue };
            if key.is_whole_tenant() {
                move_pins(pool, old, new);
            }
            case.accused.tenant = Some(new.clone());
            case.reconsider(pool, &mut self.events);
            self.cases.insert(case.accused.key(), case);
        }
    }

    pub(crate) fn reconsider_all(&mut self, pool: &Pool) {
        self.cases.values_mut().for_each(|case| case.reconsider(pool, &mut self.events));
        self.publish(pool);
    }
}

fn move_pins(pool: &Pool, old: &PoolTenant, new: &PoolTenant) {
    let pinned_in = |tenant: &PoolTenant| -> Vec<usize> {
        let workers = tenant.footprint().enumerate();
        workers.filter(|&(_, w)| old.pins().any(|pin| pin == w)).map(|(at, _)| at).collect()
    };

    // Its requests that are still queued stay confined.
    pins::set(pool, old, &pinned_in(old), false);
    pins::set(pool, new, &pinned_in(new), true);
}

impl CaseState {
    /// Brings how the subject is routed in line with the policies now in force.
    fn reconsider(&mut self, pool: &Pool, events: &mut Vec<Event>) {
        let is_immune = Blame::is_immune(pool, &self.accused);
        match (self.stage, self.accused.whole_tenant()) {
            (CaseStage::Quarantined { manual: false }, _) | (CaseStage::Probation, None)
                if is_immune =>
            {
                self.lift(pool, events);
            }
            (CaseStage::Quarantined { .. }, _) => self.confine(pool),
            (_, Some(tenant)) if is_immune => pins::set(pool, tenant, &[], true),
            _ => {}
        }
    }
}
