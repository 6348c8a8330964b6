//! The tenants that have had traffic lately. Clients can invent names, so the table is bounded.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use dashmap::DashMap;

use super::Pool;
use crate::config::Terms;

/// One tenant in one pool, under one version of its terms and of the pool.
pub struct Tenant {
    pub routing: Arc<iris_core::Tenant>,
    /// `None` if it is not listed.
    pub terms: Option<Terms>,
    pub usage: Arc<Usage>,
}

/// What is counted for a tenant in a pool, across changes to both.
pub struct Usage {
    pub(super) seats: AtomicUsize,
    counted: Tally,
    /// How much of `counted` has gone into metrics.
    reported: Tally,
    used: AtomicBool,
    census: Arc<Census>,
}

/// Of all pools.
#[derive(Default)]
pub(super) struct Census {
    active: AtomicUsize,
    /// What tenants had not reported when they were forgotten.
    departed: Tally,
}

impl Census {
    pub(super) fn active(&self) -> usize {
        self.active.load(Relaxed)
    }

    pub(super) fn take_departed(&self) -> Counts {
        self.departed.replace(Counts::default())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Requests and relayed connections.
    pub requests: u64,
    /// Those that ended in a 5xx, a refusal, or a failure of the worker.
    pub errors: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.errors += other.errors;
    }
}

#[derive(Default)]
struct Tally {
    requests: AtomicU64,
    errors: AtomicU64,
}

impl Tally {
    fn get(&self) -> Counts {
        Counts { requests: self.requests.load(Relaxed), errors: self.errors.load(Relaxed) }
    }

    fn add(&self, counts: Counts) {
        self.requests.fetch_add(counts.requests, Relaxed);
        if counts.errors > 0 {
            self.errors.fetch_add(counts.errors, Relaxed);
        }
    }

    fn replace(&self, counts: Counts) -> Counts {
        let requests = self.requests.swap(counts.requests, Relaxed);
        Counts { requests, errors: self.errors.swap(counts.errors, Relaxed) }
    }
}

impl Tenant {
    pub fn name(&self) -> &Arc<str> {
        self.routing.name()
    }
}

impl Usage {
    pub fn count(&self, failed: bool) {
        self.counted.add(Counts { requests: 1, errors: failed.into() });
    }

    pub fn counts(&self) -> Counts {
        self.counted.get()
    }

    /// What was counted since the last call.
    pub fn take_unreported(&self) -> Counts {
        let now = self.counted.get();
        let before = self.reported.replace(now);
        Counts { requests: now.requests - before.requests, errors: now.errors - before.errors }
    }

    pub fn connections(&self) -> usize {
        self.seats.load(Relaxed)
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        self.census.departed.add(self.take_unreported());
    }
}

/// Those of one pool.
pub struct Tenants {
    table: DashMap<Arc<str>, Arc<Tenant>, foldhash::fast::RandomState>,
    census: Arc<Census>,
}

impl Tenants {
    pub(super) fn new(census: &Arc<Census>) -> Self {
        Self { table: DashMap::default(), census: census.clone() }
    }

    /// A new tenant that is not kept is served all the same, with state that lasts for one request.
    pub(super) fn get_or_place(
        &self,
        name: &str,
        terms: Option<Terms>,
        pool: &Pool,
        is_kept: impl FnOnce() -> bool,
    ) -> Arc<Tenant> {
        let policy = || pool.config.policy_for(terms);
        let Some(known) = self.get(name) else {
            let usage = Arc::new(Usage {
                seats: AtomicUsize::new(0),
                counted: Tally::default(),
                reported: Tally::default(),
                used: AtomicBool::new(true),
                census: self.census.clone(),
            });
            let tenant =
                Arc::new(Tenant { routing: pool.routing.tenant(name, policy()), terms, usage });
            if !is_kept() {
                return tenant;
            }
            // Another thread may have been first, and under another plan.
            self.table.entry(tenant.name().clone()).or_insert_with(|| {
                self.census.active.fetch_add(1, Relaxed);
                tenant
            });
            return self.get_or_place(name, terms, pool, always);
        };
        if !known.usage.used.load(Relaxed) {
            known.usage.used.store(true, Relaxed);
        }
        if known.terms == terms && pool.routing.has_placed(&known.routing) {
            return known;
        }
        let routing = pool.routing.renew(&known.routing, policy());
        let tenant = Arc::new(Tenant { routing, terms, usage: known.usage.clone() });
        if pool.routing.is_newest()
            && let Some(mut entry) = self.table.get_mut(name)
        {
            *entry = tenant.clone();
        }
        tenant
    }

    /// It may have been placed under an earlier plan.
    pub fn get(&self, name: &str) -> Option<Arc<Tenant>> {
        self.table.get(name).map(|entry| entry.clone())
    }

    pub(super) fn all(&self) -> Vec<Arc<Tenant>> {
        self.table.iter().map(|entry| entry.clone()).collect()
    }

    /// Forgets those that nothing holds and nothing has used since the last call.
    pub(super) fn forget_idle(&self) {
        self.table.retain(|_, tenant| {
            let is_held = Arc::strong_count(tenant) > 1
                || Arc::strong_count(&tenant.usage) > 1
                || tenant.routing.is_held();
            let keep = tenant.usage.used.swap(false, Relaxed) || is_held;
            self.census.active.fetch_sub(usize::from(!keep), Relaxed);
            keep
        });
        if self.table.len() < self.table.capacity() / 4 {
            self.table.shrink_to_fit();
        }
    }
}

fn always() -> bool {
    true
}

impl Drop for Tenants {
    fn drop(&mut self) {
        self.census.active.fetch_sub(self.table.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::config::Sources;
    use crate::fleet::{Overlay, Plan, Settings};
    use crate::telemetry::Metrics;

    #[test]
    fn invented_names_are_bounded_and_forgotten_but_still_counted() {
        let text = "limits.active_tenants = 10\nlisteners = [{ address = '127.0.0.1:1' }]\n\
                    pools.web.layers.a = ['127.0.0.1:2']";
        let settings = Settings::load(Sources::parse(text, None, None).unwrap().config).unwrap();
        let plan = Plan::new(settings.into(), &Overlay::default(), None, &Metrics::new().unwrap());
        let connected = plan.tenant("connected", None, 0);
        (0..100).for_each(|n| plan.tenant(&format!("t{n}"), None, 0).usage.count(false));
        assert_eq!(plan.active_tenants(), 10);

        plan.pools[0].tenants.forget_idle();
        plan.tenant("t0", None, 0);
        plan.pools[0].tenants.forget_idle();
        let mut kept: Vec<_> =
            plan.all_tenants().map(|(_, tenant)| tenant.name().clone()).collect();
        kept.sort();
        assert_eq!(kept, [connected.name().clone(), "t0".into()]);
        assert_eq!(plan.active_tenants(), 2);
        assert_eq!(plan.take_departed(), Counts { requests: 99, errors: 0 });
    }
}
