//! Workers that stop answering, and the rescue of the requests that wait there.

use std::sync::Arc;

use iris_core::{Event, Harm, Health, Lease, Pool, PoolTenant, Probe};

use crate::bench::Bench;
use crate::{Routed, millis, pool};

/// Two tenants that are used to answers in 100 ms, and so overdue after the least patience, 500 ms.
fn seasoned(pool: &Pool) -> (Bench<'_>, [Arc<PoolTenant>; 2]) {
    let mut bench = Bench::new(pool, 2);
    let tenants: [_; 2] = bench.bystanders.clone().try_into().unwrap();
    for tenant in tenants.iter().cycle().take(40) {
        let lease = bench.send(tenant);
        bench.answer(lease, millis(100));
    }
    (bench, tenants)
}

fn stall<'a>(bench: &mut Bench<'a>, tenants: &[Arc<PoolTenant>; 2]) -> [Lease<'a>; 2] {
    let stuck = tenants.each_ref().map(|tenant| bench.send_to(0, tenant));
    bench.pass(millis(450));
    assert!(!bench.pool.workers()[0].is_stalled());
    bench.pass(millis(50));
    assert!(bench.pool.workers()[0].is_stalled());
    stuck
}

#[test]
fn a_stalled_worker_is_avoided_until_it_answers() {
    let pool = pool(1, 2, None);
    let (mut bench, tenants) = seasoned(&pool);
    let [first, _second] = stall(&mut bench, &tenants);
    let _busier: Vec<_> = (0..20).map(|_| bench.select(&tenants[0]).lease()).collect();
    assert_eq!(pool.workers()[1].requests(), 20);
    bench.answer(first, millis(10));
    assert_eq!(bench.workers_used(&tenants[0]), [0]);
    assert_eq!(bench.events, []);
}

#[test]
fn one_tenants_overdue_requests_are_no_stall_and_are_hedged_only_once_the_worker_is_down() {
    let pool = pool(1, 2, None);
    let (mut bench, [slow, _]) = seasoned(&pool);
    let mut stuck: Vec<_> = (0..5).map(|_| bench.send_to(0, &slow)).collect();
    bench.pass(millis(10_000));
    assert!(!pool.workers()[0].is_stalled());
    assert!(stuck[0].hedge(&mut bench.rng).is_none());
    (0..3).for_each(|_| bench.probe(0, Probe::Failed));
    assert_eq!(stuck[0].hedge(&mut bench.rng).unwrap().worker(), 1);
}

#[test]
fn uploads_are_never_overdue() {
    let pool = pool(1, 1, None);
    let (mut bench, tenants) = seasoned(&pool);
    let mut uploads = tenants.each_ref().map(|tenant| bench.select(tenant).lease());
    assert!(uploads.iter_mut().all(|upload| upload.sent(bench.now, false).is_none()));
    bench.pass(millis(10_000));
    assert!(!pool.workers()[0].is_stalled());
}

#[test]
fn a_stall_takes_no_worker_out_of_service() {
    let pool = pool(1, 1, None);
    let (mut bench, tenants) = seasoned(&pool);
    let mut stuck = stall(&mut bench, &tenants);
    assert_eq!(pool.workers()[0].health(), Health::Up);
    assert_eq!(bench.workers_used(&tenants[0]), [0]);
    assert!(stuck[0].hedge(&mut bench.rng).is_none(), "there is nowhere better");
}

#[test]
fn a_hedged_request_holds_both_slots_and_spends_the_retry_budget() {
    let pool = pool(1, 2, None);
    let (mut bench, tenants) = seasoned(&pool);
    let mut stuck: Vec<_> = (0..40).map(|_| bench.send_to(0, &tenants[0])).collect();
    let _witnesses = stall(&mut bench, &tenants);
    let hedged: Vec<_> = stuck.iter_mut().filter_map(|s| s.hedge(&mut bench.rng)).collect();
    assert_eq!(hedged.len(), 20 + 40 / 5);
    assert_eq!([0, 1].map(|worker| pool.workers()[worker].requests()), [42, 28]);
}

#[test]
fn a_stall_that_lasts_is_one_hang_and_ends_when_nobody_waits() {
    let pool = pool(1, 2, None);
    let (mut bench, tenants) = seasoned(&pool);
    let stuck = stall(&mut bench, &tenants);
    bench.pass(millis(10_000));
    let [Event::Lost { worker: 0, harm: Harm::Hang, present }] = &bench.events[..] else {
        panic!("{:?}", bench.events)
    };
    assert_eq!(present.len(), 2);
    drop(stuck);
    bench.tick();
    assert!(!pool.workers()[0].is_stalled());
}
