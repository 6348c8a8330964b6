//! The limits on connections, in total and per tenant.
//!
//! A permit is one client connection with one request on it, and stands for two descriptors: the
//! client's and a worker's. Each further HTTP/2 stream needs a worker connection, and so a permit.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use iris_config::Config;
use iris_core::{Tenant, TenantLimits};

/// The share of descriptors that is left for probes, pooled connections, pipes and the admin server.
const RESERVED_SHARE: usize = 16;

/// Descriptors that every router needs: standard streams, files, and each thread's event loop.
const FIXED_DESCRIPTORS: usize = 24;
const DESCRIPTORS_PER_THREAD: usize = 4;

/// Below this, a router would serve nobody. It then takes its chances with the descriptor limit.
const MIN_PERMITS: usize = 16;

pub struct ConnectionLimiter {
    threads: usize,
    descriptors: usize,
    total: AtomicUsize,
    per_tenant: AtomicUsize,
    taken: AtomicUsize,
}

impl ConnectionLimiter {
    /// There are none until it is configured.
    pub fn new(threads: usize, descriptors: usize) -> Self {
        Self { threads, descriptors, total: 0.into(), per_tenant: 0.into(), taken: 0.into() }
    }

    pub(super) fn configure(&self, config: &Config) {
        let Self { threads, descriptors, .. } = *self;
        // Each listening socket is open twice: for its thread, and to be handed on.
        let per_thread = DESCRIPTORS_PER_THREAD + 2 * config.listeners.len();
        let reserved = FIXED_DESCRIPTORS + threads * per_thread + descriptors / RESERVED_SHARE;
        let possible = (descriptors.saturating_sub(reserved) / 2).max(MIN_PERMITS);
        let total = config.limits.connections.map_or(possible, |count| count.get());
        if total > possible {
            let help = "lower limits.connections, or raise the limit on open files";
            tracing::warn!(
                descriptors,
                possible,
                help,
                "too few descriptors for so many connections"
            );
        }
        let per_tenant = config.limits.connections_per_tenant;
        let per_tenant = per_tenant.map_or(total.div_ceil(2), |count| count.get());
        self.total.store(total, Relaxed);
        self.per_tenant.store(per_tenant, Relaxed);
    }

    pub fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    pub fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }

    /// How many pooled connections one thread may keep: half of the reserve, and one for each permit
    /// that is free.
    pub fn idle_connections_per_thread(&self) -> usize {
        let free = self.total().saturating_sub(self.taken());
        (self.descriptors / RESERVED_SHARE / 2 + free) / self.threads.max(1)
    }

    /// `leaving` permits are about to be given up, and count as free.
    pub fn take(self: &Arc<Self>, leaving: usize) -> Option<ConnectionPermit> {
        let limit = self.total() + leaving;
        self.taken
            .fetch_update(Relaxed, Relaxed, |taken| (taken < limit).then(|| taken + 1))
            .ok()?;
        Some(ConnectionPermit { limiter: self.clone(), tenant: None })
    }
}

pub struct ConnectionPermit {
    limiter: Arc<ConnectionLimiter>,
    tenant: Option<Arc<Tenant>>,
}

impl ConnectionPermit {
    /// Counts the permit against this tenant from now on, unless it has all that it may have.
    /// `leaving` of its permits are about to be given up.
    pub fn assign(&mut self, tenant: &Arc<Tenant>, limits: &TenantLimits, leaving: usize) -> bool {
        let usual = || self.limiter.per_tenant.load(Relaxed);
        let limit = limits.max_connections.unwrap_or_else(usual) + leaving;
        if self.tenant.as_ref().is_some_and(|current| Arc::ptr_eq(current, tenant)) {
            return tenant.usage.connections() <= limit;
        }

        let is_granted = tenant.usage.add_connection(limit);
        if is_granted {
            self.unassign();
            self.tenant = Some(tenant.clone());
        }
        is_granted
    }

    /// From now on it counts only against the router's limit.
    pub fn unassign(&mut self) {
        if let Some(tenant) = self.tenant.take() {
            tenant.usage.remove_connection();
        }
    }

    /// A second permit like this one, even beyond the limits, for work that outlives its client.
    pub fn force_clone(&self) -> Self {
        self.limiter.taken.fetch_add(1, Relaxed);
        if let Some(tenant) = &self.tenant {
            tenant.usage.add_connection(usize::MAX);
        }
        Self { limiter: self.limiter.clone(), tenant: self.tenant.clone() }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.unassign();
        self.limiter.taken.fetch_sub(1, Relaxed);
    }
}
