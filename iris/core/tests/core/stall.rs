//! Workers that stop answering, and the hedging of the requests that wait there.

use std::sync::Arc;

use iris_core::{Event, Harm, Health, Lease, Pool, PoolTenant, Probe};

use crate::fixture::Fixture;
use crate::{SelectionExt, millis, pool};

/// Two tenants that are used to answers in 100 ms, and so overdue after the shortest time, 500 ms.
fn warmed_up(pool: &Pool) -> (Fixture<'_>, [Arc<PoolTenant>; 2]) {
    let mut fixture = Fixture::new(pool, 2);
    let tenants: [_; 2] = fixture.bystanders.clone().try_into().unwrap();
    for tenant in tenants.iter().cycle().take(40) {
        let lease = fixture.send(tenant);
        fixture.answer(lease, millis(100));
    }
    (fixture, tenants)
}

fn stall<'a>(fixture: &mut Fixture<'a>, tenants: &[Arc<PoolTenant>; 2]) -> [Lease<'a>; 2] {
    let stuck = tenants.each_ref().map(|tenant| fixture.send_to(0, tenant));
    fixture.pass(millis(450));
    assert!(!fixture.pool.workers()[0].is_stalled());
    fixture.pass(millis(50));
    assert!(fixture.pool.workers()[0].is_stalled());
    stuck
}

#[test]
fn a_stalled_worker_is_avoided_until_it_answers() {
    let pool = pool(1, 2, None);
    let (mut fixture, tenants) = warmed_up(&pool);
    let [first, _second] = stall(&mut fixture, &tenants);
    let _busier: Vec<_> = (0..20).map(|_| fixture.select(&tenants[0]).lease()).collect();
    assert_eq!(pool.workers()[1].requests(), 20);
    fixture.answer(first, millis(10));
    assert_eq!(fixture.workers_used(&tenants[0]), [0]);
    assert_eq!(fixture.events, []);
}

#[test]
fn one_tenants_overdue_requests_are_no_stall_and_are_hedged_only_once_the_worker_is_down() {
    let pool = pool(1, 2, None);
    let (mut fixture, [slow, _]) = warmed_up(&pool);
    let mut stuck: Vec<_> = (0..5).map(|_| fixture.send_to(0, &slow)).collect();
    fixture.pass(millis(10_000));
    assert!(!pool.workers()[0].is_stalled());
    assert!(stuck[0].hedge(&mut fixture.rng).is_none());
    (0..3).for_each(|_| fixture.probe(0, Probe::Failed));
    assert_eq!(stuck[0].hedge(&mut fixture.rng).unwrap().worker(), 1);
}

#[test]
fn uploads_are_never_overdue() {
    let pool = pool(1, 1, None);
    let (mut fixture, tenants) = warmed_up(&pool);
    let mut uploads = tenants.each_ref().map(|tenant| fixture.select(tenant).lease());
    assert!(uploads.iter_mut().all(|upload| upload.sent(fixture.now, false).is_none()));
    fixture.pass(millis(10_000));
    assert!(!pool.workers()[0].is_stalled());
}

#[test]
fn a_stall_takes_no_worker_out_of_service() {
    let pool = pool(1, 1, None);
    let (mut fixture, tenants) = warmed_up(&pool);
    let mut stuck = stall(&mut fixture, &tenants);
    assert_eq!(pool.workers()[0].health(), Health::Up);
    assert_eq!(fixture.workers_used(&tenants[0]), [0]);
    assert!(stuck[0].hedge(&mut fixture.rng).is_none(), "there is nowhere better");
}

#[test]
fn a_hedged_request_holds_both_slots_and_spends_the_retry_budget() {
    let pool = pool(1, 2, None);
    let (mut fixture, tenants) = warmed_up(&pool);
    let mut stuck: Vec<_> = (0..40).map(|_| fixture.send_to(0, &tenants[0])).collect();
    let _also_stuck = stall(&mut fixture, &tenants);
    let hedged: Vec<_> = stuck.iter_mut().filter_map(|s| s.hedge(&mut fixture.rng)).collect();
    assert_eq!(hedged.len(), 20 + 40 / 5);
    assert_eq!([0, 1].map(|worker| pool.workers()[worker].requests()), [42, 28]);
}

#[test]
fn a_stall_that_lasts_is_one_hang_and_ends_when_nobody_waits() {
    let pool = pool(1, 2, None);
    let (mut fixture, tenants) = warmed_up(&pool);
    let stuck = stall(&mut fixture, &tenants);
    fixture.pass(millis(10_000));
    let [Event::Lost { worker: 0, harm: Harm::Hang, present }] = &fixture.events[..] else {
        panic!("{:?}", fixture.events)
    };
    assert_eq!(present.len(), 2);
    drop(stuck);
    fixture.tick();
    assert!(!pool.workers()[0].is_stalled());
}
