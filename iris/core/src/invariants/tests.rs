//! Each test corrupts one thing in a sound pool, and expects the check to name it.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::attempt_log::{Attempt, Progress};
use crate::blame::pins;
use crate::{
    LayerSpec, Lease, Pool, PoolSpec, PoolTenant, RequestLabel, Rng, Selection, TenantPolicy,
    TenantState, Time, Work, Worker, WorkerSpec,
};

struct PoolInUse<'a> {
    pool: &'a Pool,
    /// It holds both slots of its worker, has sent one of those requests, and has a third queued.
    busy: Arc<PoolTenant>,
    idle: Arc<PoolTenant>,
    /// In quarantine.
    bad: Arc<PoolTenant>,
    leases: Vec<Lease<'a>>,
}

impl PoolInUse<'_> {
    fn full_worker(&self) -> &Worker {
        self.leases[0].pool_worker()
    }
}

/// Runs `check` on a sound pool, and again after `corrupt`.
fn check_with(check: impl Fn(&PoolInUse<'_>), corrupt: impl FnOnce(&mut PoolInUse<'_>)) {
    let workers = (0..4).map(|number| WorkerSpec::new(format!("w{number}"), Some(2))).collect();
    let layers = vec![LayerSpec { name: "a".to_owned(), workers }];
    let pool = &Pool::new("seed", &PoolSpec { layers, ..PoolSpec::default() });
    let [busy, idle, bad] =
        ["busy", "idle", "bad"].map(|name| pool.tenant(name, TenantPolicy::new(1)));
    pool.quarantine(&bad, None);

    let select = || pool.select(&busy, Work::Request, Time::ZERO, &mut Rng::with_seed(1));
    let (Selection::To(mut sent), Selection::To(unsent), Selection::Wait(ticket)) =
        (select(), select(), select())
    else {
        panic!("two slots and then the queue");
    };
    sent.sent(Time::ZERO, true, &RequestLabel::NONE);

    // Giving anything back to a corrupted pool could panic again, which would abort the tests.
    std::mem::forget(ticket);
    let mut state =
        ManuallyDrop::new(PoolInUse { pool, busy, idle, bad, leases: vec![sent, unsent] });
    check(&state);
    corrupt(&mut state);
    check(&state);
}

fn check_after(corrupt: impl FnOnce(&mut PoolInUse<'_>)) {
    check_with(|state| state.pool.check_invariants(&state.leases, [&state.idle]), corrupt);
}

#[test]
fn a_sound_pool_passes_also_while_a_granted_slot_is_not_redeemed() {
    check_after(|state| drop(state.leases.pop()));
}

#[test]
#[should_panic(expected = "broken invariant: a worker's requests never exceed its slots")]
fn a_worker_with_more_requests_than_slots() {
    check_after(|state| state.full_worker().slots.overfill());
}

#[test]
#[should_panic(expected = "broken invariant: the slots that tenants hold add up")]
fn a_slot_that_a_worker_lost() {
    check_after(|state| state.full_worker().slots.release(Work::Request, false));
}

#[test]
#[should_panic(expected = "broken invariant: a worker's streams match")]
fn a_stream_without_a_lease() {
    check_after(|state| _ = state.full_worker().reserve(Work::Stream, false));
}

#[test]
#[should_panic(expected = "broken invariant: a tenant's in-flight count matches its leases")]
fn a_leaked_lease() {
    check_after(|state| std::mem::forget(state.leases.pop()));
}

#[test]
#[should_panic(expected = "broken invariant: the slots that a tenant holds match its leases")]
fn a_slot_that_a_tenant_lost() {
    check_after(|state| state.busy.members[0].held.store(1, Relaxed));
}

#[test]
#[should_panic(expected = "broken invariant: a tenant's in-flight count matches its leases")]
fn an_idle_tenant_with_something_in_flight() {
    check_after(|state| state.idle.counters.in_flight.store(1, Relaxed));
}

#[test]
#[should_panic(expected = "broken invariant: a tenant's queued count matches its line")]
fn a_queued_count_that_differs_from_the_line() {
    check_after(|state| state.busy.queued.store(2, Relaxed));
}

#[test]
#[should_panic(expected = "broken invariant: a tenant's queued count matches its line")]
fn a_queued_count_without_a_line() {
    check_after(|state| state.idle.queued.store(1, Relaxed));
}

#[test]
#[should_panic(expected = "broken invariant: no queue line is empty")]
fn an_empty_line() {
    check_after(|state| {
        state
            .pool
            .queue
            .state
            .lock()
            .lines
            .push(crate::queue::Line::new(state.idle.clone(), Time::ZERO))
    });
}

#[test]
#[should_panic(expected = "broken invariant: the queue is marked as in use")]
fn a_line_that_freed_slots_would_skip() {
    check_after(|state| state.pool.queue.in_use.store(false, Relaxed));
}

#[test]
#[should_panic(expected = "broken invariant: a line holds only its own tenant's")]
fn a_waiter_in_the_line_of_another() {
    check_after(|state| {
        state.pool.queue.state.lock().waiters[0].request.tenant = state.idle.clone()
    });
}

#[test]
#[should_panic(expected = "broken invariant: every request that waits is in a line")]
fn a_waiter_in_no_line() {
    check_after(|state| {
        state.pool.queue.state.lock().lines.clear();
        state.pool.queue.in_use.store(false, Relaxed);
    });
}

#[test]
#[should_panic(expected = "broken invariant: pins lie within the footprint")]
fn a_pin_beyond_the_footprint() {
    check_after(|state| pins::set(state.pool, &state.idle, &[1], false));
}

#[test]
#[should_panic(expected = "broken invariant: a worker's pin count matches")]
fn a_pin_that_its_worker_does_not_count() {
    check_after(|state| state.pool.workers[state.bad.members[0].worker()].pins.store(0, Relaxed));
}

#[test]
#[should_panic(expected = "broken invariant: a tenant counts as pinned exactly if")]
fn a_pin_that_steering_would_ignore() {
    check_after(|state| state.bad.is_pinned.store(false, Relaxed));
}

#[test]
#[should_panic(expected = "broken invariant: quarantine pins the first worker")]
fn a_quarantine_without_its_pin() {
    check_after(|state| pins::set(state.pool, &state.bad, &[], true));
}

#[test]
#[should_panic(expected = "broken invariant: a tenant that is accused or pinned has a case")]
fn a_quarantined_tenant_without_a_case() {
    check_after(|state| state.idle.set_state(TenantState::Quarantined));
}

#[test]
#[should_panic(expected = "broken invariant: a tenant's state follows its case")]
fn a_case_whose_tenant_is_not_quarantined() {
    check_after(|state| state.bad.set_state(TenantState::Normal));
}

#[test]
#[should_panic(expected = "broken invariant: a footprint keeps between")]
fn a_footprint_over_its_cap() {
    check_after(|state| state.idle.size.store(3, Relaxed));
}

#[test]
#[should_panic(expected = "broken invariant: attempt logs agree with what is in flight")]
fn a_sent_request_that_is_not_in_the_log() {
    check_after(|state| state.full_worker().stats.lock().attempt_log.cancel(0));
}

#[test]
#[should_panic(expected = "broken invariant: attempt logs agree with what is in flight")]
fn an_open_attempt_without_a_lease() {
    check_after(|state| {
        let tenant = state.idle.clone();
        let attempt = Attempt {
            tenant,
            admitted: Time::ZERO,
            start: Time::ZERO,
            answered: Time::NEVER,
            ahead: 0,
            is_timed: true,
            end: Time::NEVER,
            due: None,
            progress: Progress::Awaited,
            is_stream: false,
            loss: None,
            follows_loss: false,
            label: RequestLabel::NONE,
        };
        state.full_worker().stats.lock().attempt_log.open(attempt);
    });
}

#[cfg(feature = "sim")]
#[test]
#[should_panic(expected = "broken invariant: a tenant's slots count as in flight")]
fn the_check_after_one_step_needs_no_leases() {
    check_with(
        |state| state.pool.check_invariants_of(Some(0), Some(&state.busy)),
        |state| state.busy.counters.in_flight.store(1, Relaxed),
    );
}
