//! What must hold between any two calls into a pool, for tests and the simulator to check.
//!
//! A request updates several counters one after the other, so nothing else may use the pool during
//! a check.

mod leases;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::queue::{Line, Lines};
use crate::{Health, Lease, Pool, PoolTenant, TenantState, Worker};

/// Panics with the invariant's name, and then with what was found instead.
macro_rules! invariant {
    ($holds:expr, $name:literal, $($found:tt)+) => {
        assert!($holds, "broken invariant: {}: {}", $name, format_args!($($found)+))
    };
}
pub(crate) use invariant;

impl Pool {
    /// Checks every worker, the queue and the cases, and every tenant that has a lease, a queued
    /// request or a case.
    ///
    /// A pool keeps no list of its leases or its tenants, so the caller brings them. `leases` must
    /// be all that exist, also those from before a change of the pool. `tenants` are further ones to
    /// check, and may repeat. The pool must be the newest, and no other thread may be using it.
    ///
    /// # Panics
    ///
    /// If an invariant is broken. The message names it.
    pub fn check_invariants<'a, 'pool: 'a>(
        &self,
        leases: impl IntoIterator<Item = &'a Lease<'pool>>,
        tenants: impl IntoIterator<Item = &'a Arc<PoolTenant>>,
    ) {
        let leases: Vec<_> = leases.into_iter().collect();
        let tenants: Vec<_> = tenants.into_iter().map(Arc::as_ref).collect();
        self.check_whole_pool(&leases, &tenants);
    }

    /// The part of [`Self::check_invariants`] that needs no list of leases, for what one call can
    /// have changed: a worker, a tenant, and the queue.
    #[cfg(feature = "sim")]
    pub(crate) fn check_invariants_of(&self, worker: Option<usize>, tenant: Option<&PoolTenant>) {
        let queue = self.queue.state.lock();
        self.check_lines(&queue);
        if let Some(worker) = worker {
            check_worker(&self.workers[worker]);
        }
        if let Some(tenant) = tenant {
            self.check_tenant(tenant, &queue);
            // Blame's lock comes before the queue's.
            drop(queue);
            if self.needs_case(tenant) {
                self.blame.lock().check_has_case(tenant);
            }
        }
    }

    fn check_whole_pool(&self, leases: &[&Lease<'_>], tenants: &[&PoolTenant]) {
        let blame = &*self.blame.lock();
        assert_eq!(blame.version, self.version, "only the newest pool can be checked");
        let queue = &*self.queue.state.lock();

        self.workers.iter().for_each(|worker| check_worker(worker));
        self.check_lines(queue);
        check_waiters(queue);
        blame.check_cases(self);

        let queued = queue.lines.iter().map(|line| &*line.tenant);
        let others = tenants.iter().copied().chain(queued).chain(blame.case_tenants());
        self.check_leases(leases, queue, others, |tenant| {
            self.check_tenant(tenant, queue);
            if self.needs_case(tenant) {
                blame.check_has_case(tenant);
            }
        });
    }

    fn needs_case(&self, tenant: &PoolTenant) -> bool {
        let is_accused = tenant.state() != TenantState::Normal || tenant.is_pinned.load(Relaxed);
        // A state that a newer one has replaced stays as it was, for the requests that still use it.
        is_accused && self.has_placed(tenant)
    }

    fn check_tenant(&self, tenant: &PoolTenant, queue: &Lines) {
        let name = tenant.name();
        let size = tenant.size.load(Relaxed);
        invariant!(
            (tenant.base_size..=tenant.max_size).contains(&size),
            "a footprint keeps between its base size and its cap",
            "{name} has {size} workers"
        );

        let mut held = 0;
        let mut pins = 0;
        for (position, member) in tenant.members.iter().enumerate() {
            held += member.held.load(Relaxed);
            if member.pinned.load(Relaxed) {
                pins += 1;
                // With no footprint at all, quarantine pins a worker of last resort.
                invariant!(
                    position < size.max(1),
                    "pins lie within the footprint",
                    "{name} is pinned at position {position} of {size}"
                );
            } else {
                invariant!(!member.repels.load(Relaxed), "only a pin repels others", "{name}");
            }
        }
        invariant!(
            tenant.is_pinned.load(Relaxed) == (pins > 0) || tenant.members.is_empty(),
            "a tenant counts as pinned exactly if it has pins",
            "{name} has {pins}"
        );
        invariant!(
            held <= tenant.in_flight(),
            "a tenant's slots count as in flight",
            "{name} holds {held}, with {} in flight",
            tenant.in_flight()
        );

        // The count of a tenant that has a line is checked with the line.
        invariant!(
            tenant.queued() == 0
                || queue.lines.iter().any(|line| std::ptr::eq(&*line.tenant, tenant)),
            "a tenant's queued count matches its line",
            "{name} counts {} and has no line",
            tenant.queued()
        );
    }

    fn check_lines(&self, queue: &Lines) {
        invariant!(
            self.queue.in_use.load(Relaxed) != queue.lines.is_empty(),
            "the queue is marked as in use exactly if it has lines",
            "it has {}",
            queue.lines.len()
        );
        for line @ Line { tenant, .. } in &queue.lines {
            let name = tenant.name();
            invariant!(line.len() > 0, "no queue line is empty", "that of {name} is");
            invariant!(
                tenant.queued() as usize == line.len(),
                "a tenant's queued count matches its line",
                "{name} counts {}, and its line has {}",
                tenant.queued(),
                line.len()
            );
        }
    }
}

fn check_worker(worker: &Worker) {
    let id = WorkerLabel(worker);
    invariant!(
        worker.requests() <= worker.slots.most(),
        "a worker's requests never exceed its slots",
        "{id} has {} in {}",
        worker.requests(),
        worker.slots.most()
    );

    let stats = worker.stats.lock();
    invariant!(
        stats.attempt_log.open_count() <= worker.load() as usize,
        "attempt logs agree with what is in flight",
        "{id} has {} open attempts, with {} in flight",
        stats.attempt_log.open_count(),
        worker.load()
    );
    invariant!(
        !(worker.in_service() && stats.health() == Health::Down),
        "a worker that is down is out of service",
        "{id} is not"
    );
}

fn check_waiters(queue: &Lines) {
    let mut in_lines = 0;
    for line @ Line { tenant, .. } in &queue.lines {
        for key in line.keys() {
            let waiter = queue.waiters.get(key).filter(|waiter| waiter.granted.is_none());
            invariant!(
                waiter.is_some_and(|waiter| Arc::ptr_eq(&waiter.request.tenant, tenant)),
                "a line holds only its own tenant's requests that have no slot",
                "that of {} holds another",
                tenant.name()
            );
        }
        in_lines += line.len();
    }

    let waiting = queue.waiters.iter().filter(|(_, waiter)| waiter.granted.is_none()).count();
    invariant!(
        waiting == in_lines,
        "every request that waits is in a line",
        "{waiting} wait, and the lines hold {in_lines}"
    );
}

/// Names a worker in a message. An id is unique only within its layer.
pub(crate) struct WorkerLabel<'a>(pub(crate) &'a Worker);

impl std::fmt::Display for WorkerLabel<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.0.layer(), self.0.id())
    }
}
