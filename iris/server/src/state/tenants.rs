//! The tenants that have had traffic lately. Clients can invent names, so the table is bounded.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use iris_config::TenantLimits;
use iris_core::Time;
use parking_lot::Mutex;

use super::Pool;
use super::snapshot::serial;
use super::usage::{TenantTotals, Usage};

/// One tenant in one pool, under one version of its terms and of the pool.
#[repr(C)]
pub struct Tenant {
    pub routing: Arc<iris_core::Tenant>,
    pub usage: Arc<Usage>,
    /// The serial of the table that holds it, or [`NO_TABLE`].
    table: AtomicU64,
    /// `None` if it is not listed.
    pub limits: Option<TenantLimits>,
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

impl Tenant {
    fn new(
        routing: Arc<iris_core::Tenant>,
        limits: Option<TenantLimits>,
        usage: Arc<Usage>,
    ) -> Arc<Self> {
        Arc::new(Self { routing, usage, table: NO_TABLE.into(), limits })
    }

    pub fn name(&self) -> &Arc<str> {
        self.routing.name()
    }
}

/// Those of one pool.
pub struct Tenants {
    serial: u64,
    table: DashMap<Arc<str>, Arc<Tenant>, foldhash::fast::RandomState>,
    totals: Arc<TenantTotals>,
}

impl Tenants {
    pub(super) fn new(totals: &Arc<TenantTotals>) -> Self {
        Self { serial: serial(), table: DashMap::default(), totals: totals.clone() }
    }

    /// A new tenant that is not kept is served all the same, with state that lasts for one request.
    pub(super) fn get_or_place(
        &self,
        name: &str,
        limits: Option<TenantLimits>,
        pool: &Pool,
        is_kept: impl FnOnce() -> bool,
    ) -> Arc<Tenant> {
        let policy = || pool.config.policy_for(limits);
        let Some(known) = self.get(name) else {
            let usage = Usage::new(&self.totals);
            let tenant = Tenant::new(pool.routing.tenant(name, policy()), limits, usage);
            if !is_kept() {
                return tenant;
            }
            // Another thread may have been first, and under another plan.
            self.table.entry(tenant.name().clone()).or_insert_with(|| {
                self.totals.active.fetch_add(1, Relaxed);
                tenant.table.store(self.serial, Relaxed);
                tenant
            });
            return self.get_or_place(name, limits, pool, always);
        };
        known.usage.note_use();
        if known.limits == limits && pool.routing.has_placed(&known.routing) {
            return known;
        }
        let routing = pool.routing.renew(&known.routing, policy());
        let tenant = Tenant::new(routing, limits, known.usage.clone());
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
    pub(super) fn forget_idle(&self, now: Time) {
        self.table.retain(|_, tenant| {
            let is_held = Arc::strong_count(tenant) > 1
                || Arc::strong_count(&tenant.usage) > 1
                || tenant.routing.is_held(now);
            let keep = tenant.usage.take_use() || is_held;
            if !keep {
                self.totals.active.fetch_sub(1, Relaxed);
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
        self.totals.active.fetch_sub(self.table.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use iris_config::{Bundle, Sources, TenantConfig};
    use iris_core::{Rng, Selection, Work};

    use super::*;
    use crate::state::{Counts, Overlay, Settings, Snapshot};
    use crate::telemetry::Metrics;

    fn snapshot(earlier: Option<&Snapshot>, worker: &str) -> Snapshot {
        let text = format!(
            "limits.active_tenants = 10\nlisteners = [{{ address = '127.0.0.1:1', pool = 'a' }}]\n\
             pools.a.layers.a = [{worker}]\npools.b.layers.a = [{worker}]"
        );
        let settings = Settings::load(Sources::parse(&text, None, None).unwrap().config).unwrap();
        Snapshot::new(settings.into(), &Overlay::default(), earlier, &Metrics::new().unwrap())
    }

    #[test]
    fn a_shortcut_leads_only_to_the_state_that_a_lookup_would_give() {
        let shortcut = Shortcut::default();
        let needs_lookup = |snapshot: &Snapshot, pool: usize| {
            let mut looked = false;
            let found = shortcut.follow(&snapshot.pools[pool], || {
                looked = true;
                snapshot.tenant("acme", None, pool)
            });
            assert!(Arc::ptr_eq(&found, &snapshot.pools[pool].tenants.get("acme").unwrap()));
            looked
        };
        let first = snapshot(None, "'127.0.0.1:2'");
        assert_eq!([0, 0, 1, 0].map(|pool| needs_lookup(&first, pool)), [true, false, true, true]);
        for _ in 0..2 {
            first.pools[0].tenants.forget_idle(Time::ZERO);
            assert!(!needs_lookup(&first, 0));
        }
        (0..2).for_each(|_| first.pools[0].tenants.forget_idle(Time::ZERO));
        assert!(needs_lookup(&first, 0));

        let _in_flight = first.tenant("acme", None, 0);
        let second = snapshot(Some(&first), "'127.0.0.1:2', '127.0.0.1:3'");
        assert_eq!([0, 0].map(|pool| needs_lookup(&second, pool)), [true, false]);
    }

    #[test]
    fn a_silent_tenant_is_kept_until_its_rate_limit_has_refilled() {
        let snapshot = snapshot(None, "'127.0.0.1:2'");
        let pool = &snapshot.pools[0];
        let hour = Duration::from_secs(3600);
        let keys = serde_json::from_str(r#"{"rate_limit": "2/1h"}"#).unwrap();
        let bundle = Bundle::from_json(keys).unwrap();
        let limits =
            Some(TenantConfig::from_bundle("acme", &bundle, &snapshot.config).unwrap().limits);
        let is_served = |now| {
            let tenant = snapshot.tenant("acme", limits, 0);
            let selection =
                pool.routing.select(&tenant.routing, Work::Request, now, &mut Rng::new());
            matches!(selection, Selection::To(_))
        };
        assert_eq!([Time::ZERO; 3].map(is_served), [true, true, false]);

        let soon = Time::ZERO + hour / 10;
        (0..3).for_each(|_| pool.tenants.forget_idle(soon));
        assert!(!is_served(soon));

        (0..2).for_each(|_| pool.tenants.forget_idle(Time::ZERO + hour));
        assert_eq!(snapshot.active_tenants(), 0);
    }

    #[test]
    fn invented_names_are_bounded_and_forgotten_but_still_counted() {
        let snapshot = snapshot(None, "'127.0.0.1:2'");
        let connected = snapshot.tenant("connected", None, 0);
        (0..100).for_each(|n| snapshot.tenant(&format!("t{n}"), None, 0).usage.count(false));
        assert_eq!(snapshot.active_tenants(), 10);

        snapshot.pools[0].tenants.forget_idle(Time::ZERO);
        snapshot.tenant("t0", None, 0);
        snapshot.pools[0].tenants.forget_idle(Time::ZERO);
        let mut kept: Vec<_> =
            snapshot.all_tenants().map(|(_, tenant)| tenant.name().clone()).collect();
        kept.sort();
        assert_eq!(kept, [connected.name().clone(), "t0".into()]);
        assert_eq!(snapshot.active_tenants(), 2);
        assert_eq!(snapshot.take_departed(), Counts { requests: 99, errors: 0 });
    }
}
