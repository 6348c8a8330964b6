//! Waiting for a slot.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::task::{Wake, Waker};
use std::time::Duration;

use iris_core::{Pool, Probe, Refusal, Rng, Selection, TenantPolicy, Ticket, Work};

use crate::fixture::Fixture;
use crate::{NO_LABEL, SelectionExt, ask, at, fill, millis, pool, spec, tenant};

#[derive(Default)]
struct Wakes(AtomicU32);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn is_granted(ticket: &Ticket<'_>) -> bool {
    ticket.is_granted(Waker::noop())
}

#[test]
fn a_tenants_requests_are_woken_and_served_in_order() {
    let pool = pool(1, 1, Some(1));
    let acme = tenant(&pool, "acme", 1);
    let mut held = ask(&pool, &acme).lease();
    let tickets: Vec<_> = (0..5).map(|_| ask(&pool, &acme).ticket()).collect();
    for ticket in tickets {
        let wakes = Arc::new(Wakes::default());
        assert!(!ticket.is_granted(&wakes.clone().into()));
        drop(held);
        assert_eq!(wakes.0.load(SeqCst), 1);
        held = ticket.redeem().unwrap();
    }
    assert_eq!((acme.queued(), acme.in_flight()), (0, 1));
}

#[test]
fn a_quiet_tenant_does_not_wait_behind_a_hog() {
    let pool = pool(1, 1, Some(4));
    let hog = tenant(&pool, "hog", 1);
    let mut held = fill(&pool, &hog);
    let line: Vec<_> = (0..100).map(|_| ask(&pool, &hog).ticket()).collect();
    let quiet = ask(&pool, &tenant(&pool, "quiet", 1)).ticket();
    held.pop();
    assert!(is_granted(&quiet) && !line.iter().any(is_granted));
}

#[test]
fn tenants_that_both_wait_share_a_worker_by_weight() {
    for weight in [1, 2, 3] {
        let pool = pool(1, 1, Some(120));
        let heavy = pool.tenant("heavy", TenantPolicy { weight, ..TenantPolicy::new(1) });
        let tenants = [tenant(&pool, "light", 1), heavy];
        let mut held = VecDeque::from(fill(&pool, &tenants[0]));
        let mut waiting = Vec::new();
        for _ in 0..1000 {
            for tenant in &tenants {
                while tenant.queued() < 3 {
                    match ask(&pool, tenant) {
                        Selection::To(lease) => held.push_back(lease),
                        selection => waiting.push(selection.ticket()),
                    }
                }
            }
            held.pop_front();
            held.extend(waiting.extract_if(.., |t| is_granted(t)).map(|t| t.redeem().unwrap()));
        }
        let ratio = f64::from(tenants[1].in_flight()) / f64::from(tenants[0].in_flight());
        assert!((ratio / f64::from(weight) - 1.0).abs() < 0.1, "{ratio} for weight {weight}");
    }
}

#[test]
fn a_burst_may_wait_long_and_a_standing_queue_by_its_latency() {
    for (latency, wait) in [(10, 1000), (2000, 5000), (60_000, 10_000)] {
        let pool = pool(1, 1, Some(1));
        let acme = tenant(&pool, "acme", 1);
        let mut fixture = Fixture::new(&pool, 0);
        let mut held = fixture.send(&acme);
        fixture.pass(millis(latency));
        held.answered(fixture.now, true);
        let first = fixture.select(&acme).ticket();
        assert_eq!(first.deadline(), fixture.now + millis(10_000));
        fixture.pass(millis(wait + 1));
        assert_eq!(fixture.select(&acme).ticket().deadline(), fixture.now + millis(wait));
    }
}

#[test]
fn a_configured_wait_is_kept_and_none_refuses_at_once() {
    let with_wait = |wait| {
        let mut spec = spec(1, 1, Some(1));
        spec.admission.wait = Some(wait);
        let pool = Pool::new("seed", &spec);
        let acme = tenant(&pool, "acme", 1);
        let _held = fill(&pool, &acme);
        match ask(&pool, &acme) {
            Selection::Refuse(refusal) => Err(refusal),
            selection => Ok(selection.ticket().deadline()),
        }
    };
    assert_eq!(with_wait(millis(70)), Ok(at(0) + millis(70)));
    assert_eq!(with_wait(Duration::ZERO), Err(Refusal::OverShare));
}

#[test]
fn a_ticket_that_is_given_up_passes_on_its_turn_or_its_slot() {
    let pool = pool(1, 1, Some(1));
    let acme = tenant(&pool, "acme", 1);
    let held = ask(&pool, &acme).lease();
    let [timed_out, dropped, older, newest] = [(); 4].map(|()| ask(&pool, &acme).ticket());
    assert!(timed_out.redeem().is_err());
    drop((dropped, held));
    assert!(
        is_granted(&newest) && !is_granted(&older),
        "a line that loses requests serves its newest"
    );
    drop(newest);
    drop(older.redeem().unwrap());
    assert_eq!((acme.queued(), acme.in_flight(), pool.workers()[0].requests()), (0, 0, 0));
}

#[test]
fn the_length_and_the_number_of_lines_are_capped() {
    let pool = pool(1, 1, Some(1));
    let hog = tenant(&pool, "hog", 1);
    let _held = fill(&pool, &hog);
    let _line: Vec<_> = (0..512).map(|_| ask(&pool, &hog).ticket()).collect();
    assert_eq!(ask(&pool, &hog).refusal(), Some(Refusal::OverShare));
    let newcomer = |n: u32| ask(&pool, &tenant(&pool, &format!("t{n}"), 1));
    let _lines: Vec<_> = (1..1024).map(|n| newcomer(n).ticket()).collect();
    assert_eq!(newcomer(1024).refusal(), Some(Refusal::NoRoom));
}

#[test]
fn a_worker_that_returns_serves_the_queue_at_the_next_tick() {
    let pool = pool(1, 2, Some(1));
    let acme = tenant(&pool, "acme", 2);
    pool.workers()[1].set_drained(true);
    let _held = fill(&pool, &acme);
    let waiting = ask(&pool, &acme).ticket();
    pool.workers()[1].set_drained(false);
    pool.tick(at(0), &mut Rng::with_seed(1));
    assert_eq!(waiting.redeem().unwrap().worker(), 1);
}

/// Or steady traffic would keep the line alive, and each request would wait before it fell back.
#[test]
fn a_request_does_not_join_a_line_for_workers_that_have_died() {
    let pool = pool(1, 1, Some(1));
    let acme = tenant(&pool, "acme", 1);
    let _held = (fill(&pool, &acme), ask(&pool, &acme).ticket());
    pool.record_probe(0, Probe::Refused, at(0));
    assert_eq!(ask(&pool, &acme).refusal(), Some(Refusal::NoLiveWorker));
}

/// Nothing ticks here, so only the thread that frees the slot can wake the one that waits.
#[test]
fn no_wake_up_is_lost_when_a_slot_is_freed_as_a_request_joins() {
    let pool = pool(1, 1, Some(1));
    let holder = tenant(&pool, "holder", 1);
    let waiter = tenant(&pool, "waiter", 1);
    let barrier = Barrier::new(2);
    let rounds = 3000;
    let in_step = |work: &mut dyn FnMut()| {
        barrier.wait();
        work();
        barrier.wait();
    };
    let served = std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..rounds {
                let mut held = ask(&pool, &holder).served();
                in_step(&mut || drop(held.take()));
                barrier.wait();
            }
        });
        let round = |_: &usize| {
            let wakes = Arc::new(Wakes::default());
            let mut selection = None;
            let mut sleeps = false;
            in_step(&mut || {
                selection = Some(ask(&pool, &waiter));
                let waker = wakes.clone().into();
                sleeps = matches!(&selection, Some(Selection::Wait(ticket)) if !ticket.is_granted(&waker));
            });
            let has_slot = waiter.in_flight() == 1;
            drop(selection);
            barrier.wait();
            has_slot && wakes.0.load(SeqCst) == u32::from(sleeps)
        };
        (0..rounds).filter(round).count()
    });
    assert_eq!(served, rounds);
}

#[test]
fn threads_that_wait_give_up_and_tick_leak_nothing() {
    let pool = pool(1, 2, Some(2));
    let tenants = ["a", "b", "c"].map(|name| tenant(&pool, name, 2));
    let holders = [0, 0].map(AtomicU32::new);
    let contend = |seed| {
        let rng = &mut Rng::with_seed(seed);
        let mut selections = VecDeque::new();
        for step in 0..10_000 {
            selections.push_back(pool.select(&tenants[rng.usize(..3)], Work::Request, at(0), rng));
            if selections.len() < 4 {
                continue;
            }
            let lease = match selections.pop_front().unwrap() {
                Selection::Wait(ticket) if rng.bool() => ticket.redeem().ok(),
                selection => selection.served(),
            };
            if let Some(mut lease) = lease {
                assert!(holders[lease.worker()].fetch_add(1, SeqCst) < 2);
                lease.sent(at(0), true, NO_LABEL);
                lease.answered(at(0), true);
                holders[lease.worker()].fetch_sub(1, SeqCst);
            }
            if step % 100 == 0 {
                pool.tick(at(0), rng);
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || contend(seed)))));
    assert!(tenants.iter().all(|tenant| tenant.queued() + tenant.in_flight() == 0));
    assert!(pool.workers().iter().all(|worker| worker.requests() == 0));
    pool.check_invariants([], &tenants);
    assert_eq!(fill(&pool, &tenants[0]).len(), 4);
}
