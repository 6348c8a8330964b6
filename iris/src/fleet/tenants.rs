//! The tenants that have had traffic lately. Clients can invent names, so the table is bounded.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use parking_lot::Mutex;

use super::Pool;
use super::plan::serial;
use crate::config::Terms;

/// One tenant in one pool, under one version of its terms and of the pool.
#[repr(C)]
pub struct Tenant {
    pub routing: Arc<iris_core::Tenant>,
    pub usage: Arc<Usage>,
    /// The serial of the table that holds it, or [`NO_TABLE`].
    table: AtomicU64,
    /// `None` if it is not listed.
    pub terms: Option<Terms>,
}

const NO_TABLE: u64 = u64::MAX;

/// Leads from a listed tenant's entry to the state that it used last, which spares a second lookup.
#[derive(Default)]
pub(super) struct Shortcut(Mutex<Weak<Tenant>>);

impl Shortcut {
    /// `look_up` is asked unless that state is still the pool's own.
    pub(super) fn follow(&self, pool: &Pool, look_up: impl FnOnce() -> Arc<Tenant>) -> Arc<Tenant> {
        let last = self.0.lock().upgrade();
        if let Some(last) = last
            && last.table.load(Relaxed) == pool.tenants.serial
            && pool.routing.has_placed(&last.routing)
        {
            last.usage.note_use();
            return last;
        }
        let tenant = look_up();
        *self.0.lock() = Arc::downgrade(&tenant);
        tenant
    }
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
    fn new(routing: Arc<iris_core::Tenant>, terms: Option<Terms>, usage: Arc<Usage>) -> Arc<Self> {
        Arc::new(Self { routing, usage, table: NO_TABLE.into(), terms })
    }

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

    fn note_use(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        self.census.departed.add(self.take_unreported());
    }
}

/// Those of one pool.
pub struct Tenants {
    serial: u64,
    table: DashMap<Arc<str>, Arc<Tenant>, foldhash::fast::RandomState>,
    census: Arc<Census>,
}

impl Tenants {
    pub(super) fn new(census: &Arc<Census>) -> Self {
        Self { serial: serial(), table: DashMap::default(), census: census.clone() }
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
            let tenant = Tenant::new(pool.routing.tenant(name, policy()), terms, usage);
            if !is_kept() {
                return tenant;
            }
            // Another thread may have been first, and under another plan.
            self.table.entry(tenant.name().clone()).or_insert_with(|| {
                self.census.active.fetch_add(1, Relaxed);
                tenant.table.store(self.serial, Relaxed);
                tenant
            });
            return self.get_or_place(name, terms, pool, always);
        };
        known.usage.note_use();
        if known.terms == terms && pool.routing.has_placed(&known.routing) {
            return known;
        }
        let routing = pool.routing.renew(&known.routing, policy());
        let tenant = Tenant::new(routing, terms, known.usage.clone());
        if pool.routing.is_newest()
            && let Some(mut entry) = self.table.get_mut(name)
        {
            tenant.table.store(self.serial, Relaxed);
            std::mem::replace(&mut *entry, tenant.clone()).table.store(NO_TABLE, Relaxed);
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
            if !keep {
                self.census.active.fetch_sub(1, Relaxed);
                tenant.table.store(NO_TABLE, Relaxed);
            }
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

    fn plan(earlier: Option<&Plan>, worker: &str) -> Plan {
        let text = format!(
            "limits.active_tenants = 10\nlisteners = [{{ address = '127.0.0.1:1', pool = 'a' }}]\n\
             pools.a.layers.a = [{worker}]\npools.b.layers.a = [{worker}]"
        );
        let settings = Settings::load(Sources::parse(&text, None, None).unwrap().config).unwrap();
        Plan::new(settings.into(), &Overlay::default(), earlier, &Metrics::new().unwrap())
    }

    #[test]
    fn a_shortcut_leads_only_to_the_state_that_a_lookup_would_give() {
        let shortcut = Shortcut::default();
        let needs_lookup = |plan: &Plan, pool: usize| {
            let mut looked = false;
            let found = shortcut.follow(&plan.pools[pool], || {
                looked = true;
                plan.tenant("acme", None, pool)
            });
            assert!(Arc::ptr_eq(&found, &plan.pools[pool].tenants.get("acme").unwrap()));
            looked
        };
        let first = plan(None, "'127.0.0.1:2'");
        assert_eq!([0, 0, 1, 0].map(|pool| needs_lookup(&first, pool)), [true, false, true, true]);
        for _ in 0..2 {
            first.pools[0].tenants.forget_idle();
            assert!(!needs_lookup(&first, 0));
        }
        (0..2).for_each(|_| first.pools[0].tenants.forget_idle());
        assert!(needs_lookup(&first, 0));

        let _in_flight = first.tenant("acme", None, 0);
        let second = plan(Some(&first), "'127.0.0.1:2', '127.0.0.1:3'");
        assert_eq!([0, 0].map(|pool| needs_lookup(&second, pool)), [true, false]);
    }

    #[test]
    fn invented_names_are_bounded_and_forgotten_but_still_counted() {
        let plan = plan(None, "'127.0.0.1:2'");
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
