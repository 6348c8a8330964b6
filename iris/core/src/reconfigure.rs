//! Changing a pool that is in use.
//!
//! A changed pool is a new [`Pool`] that shares all it can with the old one: the workers that stay,
//! the queue, and the cases against tenants. Requests finish in the pool where they began.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::blame::{Blame, pins};
use crate::{Pool, PoolSpec, PoolTenant, TenantPolicy, TenantState, Worker};

impl Pool {
    /// Ticks and manual calls must go to the new pool from now on. A worker that stays keeps its number,
    /// slots and health.
    pub fn reconfigure(&self, seed: &str, spec: &PoolSpec) -> Self {
        let blame = &mut *self.blame.lock();
        let mut staying: HashMap<_, _> =
            self.members().map(|number| (self.workers[number].identity(), number)).collect();
        let mut workers = self.workers.clone();
        let mut departed = self.departed.clone();

        // A number is free once no earlier pool has the worker, and no evidence names it.
        let cited: HashSet<_> = blame.cited_workers().collect();
        let is_free = |(number, worker): &(usize, Weak<Worker>)| {
            worker.strong_count() == 0 && !cited.contains(number)
        };
        let mut free: Vec<_> = departed.extract_if(.., |entry| is_free(entry)).collect();

        let mut numbers = Vec::new();
        for layer in &spec.layers {
            numbers.push(Vec::from_iter(layer.workers.iter().map(|worker| {
                let known = staying.remove(&(&layer.name, &worker.id, worker.incarnation));
                known.unwrap_or_else(|| {
                    let new = Arc::new(Worker::new(&layer.name, worker));
                    let number = free.pop().map_or(workers.len(), |(number, _)| number);
                    match workers.get_mut(number) {
                        Some(unused) => *unused = new,
                        None => workers.push(new),
                    }
                    number
                })
            })));
        }

        departed.extend(free);
        for number in staying.into_values() {
            departed.push((number, Arc::downgrade(&workers[number])));
            workers[number] = Arc::new(workers[number].placeholder());
        }

        blame.version += 1;
        let next = Self {
            id: self.id,
            version: blame.version,
            departed,
            active_users: self.active_users.clone(),
            queue: self.queue.clone(),
            growth: self.growth.clone(),
            blame: self.blame.clone(),
            restraints: self.restraints.clone(),
            precautions: self.precautions.clone(),
            costs: self.costs.clone(),
            clock: self.clock.clone(),
            ..Self::of(seed, spec, workers, numbers)
        };

        if next.placement().tenant_hash("") != self.placement().tenant_hash("") {
            blame.forget_harms();
        }
        for tenant in blame.tenants() {
            next.renew_in(blame, &tenant, None);
        }
        blame.reconsider_all(&next);
        next
    }

    pub fn is_newest(&self) -> bool {
        self.blame.lock().version == self.version
    }

    /// Whether this state of a tenant is fit for this pool.
    pub fn has_placed(&self, tenant: &PoolTenant) -> bool {
        tenant.version.load(Relaxed) == self.version
    }

    /// A tenant's state for this pool and policy, with all that was learnt about it before.
    pub fn renew(&self, tenant: &Arc<PoolTenant>, policy: TenantPolicy) -> Arc<PoolTenant> {
        self.renew_in(&mut self.blame.lock(), tenant, Some(policy))
    }

    pub(crate) fn renew_in(
        &self,
        blame: &mut Blame,
        tenant: &Arc<PoolTenant>,
        policy: Option<TenantPolicy>,
    ) -> Arc<PoolTenant> {
        let latest = tenant.latest();
        let policy = policy.unwrap_or(latest.policy);
        if self.has_placed(&latest) && latest.policy == policy {
            return latest;
        }

        let mut next = self.place(latest.name(), policy);
        let is_newest = blame.version == self.version;
        if is_newest && next.is_placed_like(&latest) {
            latest.version.store(self.version, Relaxed);
            return latest;
        }

        next.inherit(&latest);
        let next = Arc::new(next);
        if is_newest {
            latest.hand_over(&next);
            blame.follow(self, &latest, &next);
        } else if next.state() == TenantState::Quarantined && !self.spec.quarantine.has_pool {
            // A straggler in a pool that has been replaced. Its state lasts for one request.
            pins::set(self, &next, &[0], false);
        }
        next
    }
}
