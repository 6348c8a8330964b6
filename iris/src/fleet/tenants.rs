//! The tenants that have had traffic lately. Clients can invent names, so the table is bounded.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use dashmap::DashMap;

use crate::config::Identity;

/// One tenant in one pool.
pub struct Tenant {
    pub pool: usize,
    pub routing: Arc<iris_core::Tenant>,
    pub(super) seats: AtomicUsize,
    pub(super) max_seats: usize,
    counted: Tally,
    /// How much of `counted` has gone into metrics.
    reported: Tally,
    used: AtomicBool,
    /// Where the unreported rest goes when this state is dropped.
    departed: Arc<Tally>,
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

impl Drop for Tenant {
    fn drop(&mut self) {
        self.departed.add(self.take_unreported());
    }
}

pub struct Tenants {
    by_pool: Vec<DashMap<Arc<str>, Arc<Tenant>, foldhash::fast::RandomState>>,
    len: AtomicUsize,
    limit: usize,
    departed: Arc<Tally>,
}

impl Tenants {
    pub(super) fn new(pools: usize, limit: usize) -> Self {
        let by_pool = (0..pools).map(|_| DashMap::default()).collect();
        Self { by_pool, len: AtomicUsize::new(0), limit, departed: Arc::default() }
    }

    /// `place` gives a new tenant's routing state and its limit on seats. With the table full, an
    /// unlisted tenant is served all the same, with state that lasts for one request.
    pub(super) fn get_or_place(
        &self,
        identity: &Identity<'_>,
        pool: usize,
        place: impl FnOnce() -> (Arc<iris_core::Tenant>, usize),
    ) -> Arc<Tenant> {
        if let Some(tenant) = self.get(identity.name(), pool) {
            if !tenant.used.load(Relaxed) {
                tenant.used.store(true, Relaxed);
            }
            return tenant;
        }
        let (routing, max_seats) = place();
        let tenant = Arc::new(Tenant {
            pool,
            routing,
            seats: AtomicUsize::new(0),
            max_seats,
            counted: Tally::default(),
            reported: Tally::default(),
            used: AtomicBool::new(true),
            departed: self.departed.clone(),
        });
        if self.len() >= self.limit && identity.listed().is_none() {
            return tenant;
        }
        let entry = self.by_pool[pool].entry(tenant.name().clone()).or_insert_with(|| {
            self.len.fetch_add(1, Relaxed);
            tenant
        });
        entry.clone()
    }

    pub fn get(&self, name: &str, pool: usize) -> Option<Arc<Tenant>> {
        self.by_pool[pool].get(name).map(|entry| entry.clone())
    }

    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.by_pool.iter().flatten().map(|entry| entry.clone()).collect()
    }

    /// What forgotten tenants had counted and not reported.
    pub fn take_departed(&self) -> Counts {
        self.departed.replace(Counts::default())
    }

    /// Forgets those that nothing holds and nothing has used since the last call.
    pub(super) fn forget_idle(&self) {
        for table in &self.by_pool {
            table.retain(|_, tenant| {
                let is_held =
                    Arc::strong_count(tenant) > 1 || Arc::strong_count(&tenant.routing) > 1;
                let keep = tenant.used.swap(false, Relaxed) || is_held;
                self.len.fetch_sub(usize::from(!keep), Relaxed);
                keep
            });
            if table.len() < table.capacity() / 4 {
                table.shrink_to_fit();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrive(tenants: &Tenants, name: &str) -> Arc<Tenant> {
        let pool = iris_core::Pool::new("seed", &iris_core::PoolSpec::default());
        tenants.get_or_place(&Identity::Unlisted(name.into()), 0, || {
            (pool.tenant(name, iris_core::TenantPolicy::new(2)), 1)
        })
    }

    #[test]
    fn invented_names_are_bounded_and_forgotten_but_still_counted() {
        let tenants = Tenants::new(1, 10);
        let connected = arrive(&tenants, "connected");
        (0..100).for_each(|n| arrive(&tenants, &format!("t{n}")).count(false));
        assert_eq!(tenants.len(), 10);

        tenants.forget_idle();
        arrive(&tenants, "t0");
        tenants.forget_idle();
        let mut kept: Vec<_> = tenants.all().iter().map(|tenant| tenant.name().clone()).collect();
        kept.sort();
        assert_eq!(kept, [connected.name().clone(), "t0".into()]);
        assert_eq!(tenants.len(), 2);
        assert_eq!(tenants.take_departed(), Counts { requests: 99, errors: 0 });
    }
}
