//! The tenants that were routed lately. Names may be invented, so the table is bounded.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::{DashMap, Entry};
use iris_core::{Tenant, Time};

use super::snapshot::Snapshot;
use super::{Refusal, TenantPolicy, lower_case};

/// That of a host name.
const MAX_NAME: usize = 253;

type ByName<T> = DashMap<Box<str>, T, foldhash::fast::RandomState>;

/// In lower case, and of bounded length.
pub(super) struct Name<'a>(Cow<'a, str>);

impl<'a> Name<'a> {
    pub(super) fn parse(tenant: &'a str) -> Result<Self, Refusal> {
        match tenant.len() {
            1..=MAX_NAME => Ok(Self(lower_case(tenant))),
            _ => Err(Refusal::InvalidTenant),
        }
    }
}

pub(super) struct Tenants {
    active: ByName<Active>,
    policies: ByName<TenantPolicy>,
    limit: usize,
}

struct Active {
    state: Arc<Tenant>,
    policy: iris_core::TenantPolicy,
    is_used: AtomicBool,
}

impl Tenants {
    pub(super) fn new(limit: usize) -> Self {
        Self { active: ByName::default(), policies: ByName::default(), limit }
    }

    pub(super) fn set_policy(&self, Name(name): Name<'_>, policy: TenantPolicy) {
        match policy == TenantPolicy::default() {
            true => drop(self.policies.remove(&*name)),
            false => drop(self.policies.insert(name.into(), policy)),
        }
    }

    /// One that there is no room for is served all the same, with state that lasts for one lease.
    pub(super) fn get_or_place(&self, Name(name): &Name<'_>, snapshot: &Snapshot) -> Arc<Tenant> {
        let own = self.policies.get(&**name).map(|policy| policy.for_core(snapshot.shard_size));
        let (policy, pool) = (
            own.unwrap_or_else(|| iris_core::TenantPolicy::new(snapshot.shard_size)),
            &snapshot.pool,
        );
        if let Some(known) = self.active.get(&**name) {
            if !known.is_used.load(Relaxed) {
                known.is_used.store(true, Relaxed);
            }
            if known.policy == policy && pool.has_placed(&known.state) {
                return known.state.clone();
            }
        }
        let has_room = own.is_some() || self.active.len() < self.limit;
        let active = |state| Active { state, policy, is_used: true.into() };
        match self.active.entry((**name).into()) {
            Entry::Occupied(mut known) => {
                let state = pool.renew(&known.get().state, policy);
                if pool.is_newest() {
                    known.insert(active(state.clone()));
                }
                state
            }
            Entry::Vacant(free) if has_room => {
                free.insert(active(pool.tenant(name, policy))).state.clone()
            }
            Entry::Vacant(_) => pool.tenant(name, policy),
        }
    }

    /// Forgets those that nothing holds and nothing has used since the last call.
    pub(super) fn forget_idle(&self, now: Time) {
        self.active
            .retain(|_, tenant| tenant.is_used.swap(false, Relaxed) || tenant.state.is_held(now));
        if self.active.len() < self.active.capacity() / 4 {
            self.active.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use iris_core::PoolSpec;

    use super::*;
    use crate::Topology;

    #[test]
    fn invented_names_are_bounded_and_forgotten_and_crowd_out_no_tenant_with_a_policy() {
        let topology = Topology::builder("seed").layer("a", ["1", "2", "3"]).build().unwrap();
        let snapshot = Snapshot::new(&topology, &PoolSpec::default(), None, Time::ZERO);
        let tenants = Tenants::new(10);
        let place = |name: &str| tenants.get_or_place(&Name::parse(name).unwrap(), &snapshot);
        let _held = place("held");
        (0..100).for_each(|n| drop(place(&format!("t{n}"))));
        assert_eq!(tenants.active.len(), 10);

        tenants.set_policy(Name::parse("paying").unwrap(), TenantPolicy::default().weight(2));
        assert!(Arc::ptr_eq(&place("paying"), &place("Paying")));

        tenants.forget_idle(Time::ZERO);
        place("t0");
        tenants.forget_idle(Time::ZERO);
        let mut kept: Vec<_> = tenants.active.iter().map(|entry| entry.key().to_string()).collect();
        kept.sort();
        assert_eq!(kept, ["held", "t0"]);
    }
}
