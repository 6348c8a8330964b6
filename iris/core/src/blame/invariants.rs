//! Blame's part of [`Pool::check_invariants`]: cases, tenants' states and pins agree.

use std::sync::atomic::Ordering::Relaxed;

use super::Blame;
use super::case::{CaseStage, CaseState};
use crate::invariants::{WorkerLabel, invariant};
use crate::subject::SubjectKey;
use crate::{Pool, PoolTenant, Time};

impl Blame {
    pub(crate) fn case_tenants(&self) -> impl Iterator<Item = &PoolTenant> {
        self.cases.values().filter_map(|case| case.accused.tenant.as_deref())
    }

    pub(crate) fn check_cases(&self, pool: &Pool) {
        let mut repelling = Vec::new();
        for case in self.cases.values() {
            let Some(tenant) = case.accused.whole_tenant() else { continue };
            case.check(pool, tenant);
            let members = tenant.members.iter().filter(|member| member.repels.load(Relaxed));
            repelling.extend(members.map(|member| member.worker()));
        }

        for (number, worker) in pool.workers().iter().enumerate() {
            let counted = worker.pins.load(Relaxed);
            let pins = repelling.iter().filter(|&&pin| pin == number).count();
            invariant!(
                counted as usize == pins,
                "a worker's pin count matches the pins on it",
                "{} counts {counted} of {pins}",
                WorkerLabel(worker)
            );
        }
    }

    pub(crate) fn check_has_case(&self, tenant: &PoolTenant) {
        let case = self.cases.get(&SubjectKey::of_tenant(tenant.id));
        let own = case.and_then(|case| case.accused.whole_tenant());
        invariant!(
            own.is_some_and(|own| std::ptr::eq(&**own, tenant)),
            "a tenant that is accused or pinned has a case",
            "{} is {:?} without one",
            tenant.name(),
            tenant.state()
        );
    }
}

impl CaseState {
    fn check(&self, pool: &Pool, tenant: &PoolTenant) {
        let name = tenant.name();
        invariant!(
            tenant.state() == self.stage.state(),
            "a tenant's state follows its case",
            "{name} is {:?} at the stage {:?}",
            tenant.state(),
            self.stage
        );
        invariant!(
            pool.has_placed(tenant),
            "a case follows its tenant into the newest pool",
            "that of {name} was left behind"
        );

        let is_quarantined = matches!(self.stage, CaseStage::Quarantined { .. });
        invariant!(
            is_quarantined || tenant.counters.barred_until.get() == Time::ZERO,
            "only a quarantined tenant is barred",
            "{name} is at the stage {:?}",
            self.stage
        );

        let are_pins_right = match self.stage {
            CaseStage::Suspect => true,
            CaseStage::Quarantined { .. } if !pool.spec.quarantine.has_pool => {
                tenant.pins().eq(tenant.members.first().map(|first| first.worker()))
            }
            _ => tenant.pins().next().is_none(),
        };
        invariant!(
            are_pins_right,
            "quarantine pins the first worker, and otherwise only suspects have pins",
            "{name} has {:?} at the stage {:?}",
            Vec::from_iter(tenant.pins()),
            self.stage
        );
    }
}
