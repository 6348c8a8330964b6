//! Counting leases again, and comparing with what tenants and workers have counted.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{WorkerLabel, invariant};
use crate::pool_tenant::SharedCounters;
use crate::queue::Lines;
use crate::{Lease, Pool, PoolTenant, Work};

/// A tenant's state, with one lease or granted slot of it, or with none.
struct TenantHold<'a> {
    /// All of a tenant's states share these, so sorting by it brings them together.
    counters: *const SharedCounters,
    tenant: &'a PoolTenant,
    /// The position in the footprint, and what is held there.
    hold: Option<(usize, Work)>,
}

/// What one worker should have counted.
#[derive(Clone, Default)]
struct WorkerTotals {
    slots: u32,
    streams: u32,
    open_attempts: usize,
}

impl<'a> TenantHold<'a> {
    fn new(tenant: &'a PoolTenant, hold: Option<(usize, Work)>) -> Self {
        Self { counters: Arc::as_ptr(&tenant.counters), tenant, hold }
    }
}

impl Pool {
    /// Calls `check_tenant` once for each state that has a lease or is among `others`.
    pub(super) fn check_leases<'a>(
        &self,
        leases: &[&'a Lease<'_>],
        queue: &'a Lines,
        others: impl Iterator<Item = &'a PoolTenant>,
        check_tenant: impl Fn(&PoolTenant),
    ) {
        let mut totals = vec![WorkerTotals::default(); self.workers.len()];
        let mut holds = Vec::with_capacity(leases.len() + others.size_hint().0);
        for lease in leases {
            let request = lease.request();
            holds.push(TenantHold::new(&request.tenant, Some((lease.position(), request.work))));
            totals[lease.worker()].open_attempts += usize::from(has_open_attempt(lease));
        }
        // A waiter holds its slot from the grant on, before its ticket becomes a lease.
        for (_, waiter) in &queue.waiters {
            if let Some(position) = waiter.granted {
                let request = &waiter.request;
                holds.push(TenantHold::new(&request.tenant, Some((position, request.work))));
            }
        }
        holds.extend(others.map(|tenant| TenantHold::new(tenant, None)));
        holds.sort_unstable_by_key(|hold| hold.counters);

        let mut slots = Vec::new();
        for of_tenant in holds.chunk_by_mut(|a, b| a.counters == b.counters) {
            check_in_flight(of_tenant);

            of_tenant.sort_unstable_by_key(|hold| std::ptr::from_ref(hold.tenant));
            for of_state in of_tenant.chunk_by(|a, b| std::ptr::eq(a.tenant, b.tenant)) {
                check_held_slots(of_state, &mut slots, &mut totals);
                check_tenant(of_state[0].tenant);
            }
        }

        // The leases at a worker that has left are counted by that worker, not by its placeholder.
        self.members().for_each(|number| self.check_totals(number, &totals[number]));
    }

    fn check_totals(&self, number: usize, totals: &WorkerTotals) {
        let worker = &self.workers[number];
        let id = WorkerLabel(worker);
        invariant!(
            worker.requests() == totals.slots,
            "the slots that tenants hold add up to a worker's requests",
            "{id} counts {}, and tenants hold {}",
            worker.requests(),
            totals.slots
        );
        invariant!(
            worker.streams() == totals.streams,
            "a worker's streams match the leases there",
            "{id} counts {} of {}",
            worker.streams(),
            totals.streams
        );

        let open = worker.stats.lock().attempt_log.open_count();
        invariant!(
            open == totals.open_attempts,
            "attempt logs agree with what is in flight",
            "{id} has {open} open attempts, and leases have {}",
            totals.open_attempts
        );
    }
}

fn has_open_attempt(lease: &Lease<'_>) -> bool {
    let Some(key) = lease.attempt() else { return false };
    let worker = lease.pool_worker();
    let tenant = &lease.request().tenant;

    let stats = worker.stats.lock();
    invariant!(
        stats.attempt_log.open_attempt(key).is_some_and(|open| Arc::ptr_eq(&open.tenant, tenant)),
        "attempt logs agree with what is in flight",
        "{} lacks an attempt of {}",
        WorkerLabel(worker),
        tenant.name()
    );
    true
}

fn check_in_flight(holds: &[TenantHold<'_>]) {
    let tenant = holds[0].tenant;
    let leases = holds.iter().filter(|entry| entry.hold.is_some()).count();
    invariant!(
        tenant.in_flight() as usize == leases,
        "a tenant's in-flight count matches its leases",
        "{} counts {} of {leases}",
        tenant.name(),
        tenant.in_flight()
    );
}

/// Also adds what the state holds to `totals`. `slots` is scratch space.
fn check_held_slots(holds: &[TenantHold<'_>], slots: &mut Vec<u32>, totals: &mut [WorkerTotals]) {
    let tenant = holds[0].tenant;
    slots.clear();
    slots.resize(tenant.members.len(), 0);
    for (position, work) in holds.iter().filter_map(|entry| entry.hold) {
        let totals = &mut totals[tenant.members[position].worker()];
        match work {
            Work::Request => {
                slots[position] += 1;
                totals.slots += 1;
            }
            Work::Stream => totals.streams += 1,
        }
    }

    for (member, &leases) in tenant.members.iter().zip(slots.iter()) {
        let held = member.held.load(Relaxed);
        invariant!(
            held == leases,
            "the slots that a tenant holds match its leases",
            "{} counts {held} of {leases} at worker {}",
            tenant.name(),
            member.worker()
        );
    }
}
