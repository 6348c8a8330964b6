use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use iris_core::{Failure, GaveUp, Lease, Pool, PoolTenant, Refusal, Rng, Work};

use crate::{NO_LABEL, SelectionExt, ask, at, pool, tenant};

fn request<'a>(pool: &'a Pool, tenant: &Arc<PoolTenant>, rng: &mut Rng) -> Lease<'a> {
    pool.select(tenant, Work::Request, at(0), rng).lease()
}

#[test]
fn a_quiet_tenant_keeps_to_two_workers_and_a_busy_one_fills_its_footprint() {
    let pool = pool(4, 8, Some(4));
    let rng = &mut Rng::with_seed(1);
    let tenant = tenant(&pool, "acme", 2);
    let used: BTreeSet<_> = (0..200).map(|_| request(&pool, &tenant, rng).worker()).collect();
    assert_eq!(used, tenant.footprint().take(2).collect());

    let _held: Vec<_> = (0..32).map(|_| request(&pool, &tenant, rng)).collect();
    assert!(tenant.footprint().all(|worker| pool.workers()[worker].requests() == 4));
    assert_eq!(ask(&pool, &tenant).ticket().redeem().err(), Some(Refusal::OverShare));
}

#[test]
fn a_tenant_steps_around_workers_that_a_hog_has_filled() {
    let pool = pool(4, 8, None);
    let rng = &mut Rng::with_seed(1);
    // The same name with half the shard size covers exactly the front of the footprint.
    let hog = tenant(&pool, "acme", 1);
    let tenant = tenant(&pool, "acme", 2);
    let _held: Vec<_> = (0..80).map(|_| request(&pool, &hog, rng)).collect();
    let worker = request(&pool, &tenant, rng).worker();
    assert!(hog.footprint().all(|filled| filled != worker));
}

#[test]
fn streams_take_no_slot() {
    let pool = pool(1, 1, Some(1));
    let rng = &mut Rng::with_seed(1);
    let tenant = tenant(&pool, "acme", 1);
    let mut upgraded = request(&pool, &tenant, rng);
    upgraded.become_stream();
    let held = (request(&pool, &tenant, rng), pool.select(&tenant, Work::Stream, at(0), rng));
    let worker = &pool.workers()[0];
    assert_eq!((worker.requests(), worker.streams()), (1, 2));
    drop((upgraded, held));
    assert_eq!((worker.requests(), worker.streams(), tenant.in_flight()), (0, 0, 0));
}

#[test]
fn retries_change_layer_and_stop_after_three_attempts() {
    let pool = pool(4, 8, None);
    let rng = &mut Rng::with_seed(1);
    let tenant = tenant(&pool, "acme", 2);
    for _ in 0..100 {
        let mut lease = request(&pool, &tenant, rng);
        let mut layers = BTreeSet::from([pool.workers()[lease.worker()].layer()]);
        for _ in 0..2 {
            lease = lease.retry(Failure::Unsent, NO_LABEL, at(0), rng).unwrap().lease();
            assert!(layers.insert(pool.workers()[lease.worker()].layer()));
        }
        assert_eq!(
            lease.retry(Failure::Unsent, NO_LABEL, at(0), rng).err(),
            Some(GaveUp::OutOfAttempts)
        );
    }
}

#[test]
fn with_one_layer_a_retry_takes_the_other_member_of_the_shard() {
    let pool = pool(1, 8, None);
    let rng = &mut Rng::with_seed(1);
    let tenant = tenant(&pool, "acme", 2);
    let first = request(&pool, &tenant, rng);
    let failed = first.worker();
    let second = first.retry(Failure::Replayable, NO_LABEL, at(0), rng).unwrap().lease();
    assert_ne!(second.worker(), failed);
    let third = second.retry(Failure::Replayable, NO_LABEL, at(0), rng);
    assert_eq!(third.unwrap().refusal(), Some(Refusal::NoLiveWorker));
}

#[test]
fn a_request_that_must_not_repeat_is_not_retried() {
    let pool = pool(4, 8, None);
    let rng = &mut Rng::with_seed(1);
    let tenant = tenant(&pool, "acme", 2);
    let retried = request(&pool, &tenant, rng).retry(Failure::Final, NO_LABEL, at(0), rng);
    assert_eq!(retried.err(), Some(GaveUp::NotReplayable));
}

#[test]
fn the_budget_is_a_fifth_of_the_tenants_own_requests_after_a_burst() {
    let pool = pool(4, 8, None);
    let rng = &mut Rng::with_seed(1);
    let mut retried = |tenant: &Arc<PoolTenant>, failure, requests| {
        let mut retry = || {
            request(&pool, tenant, rng)
                .retry(failure, NO_LABEL, at(0), rng)
                .is_ok_and(|selection| selection.served().is_some())
        };
        (0..requests).filter(|_| retry()).count()
    };
    let failing = tenant(&pool, "failing", 2);
    let other = tenant(&pool, "other", 2);
    assert_eq!(retried(&failing, Failure::Replayable, 1001), 20 + 200);
    assert_eq!(retried(&failing, Failure::Unsent, 100), 100, "failed connects are free");
    assert_eq!(retried(&other, Failure::Replayable, 20), 20);
}

#[test]
fn a_busy_tenant_can_retry_all_that_a_lost_layer_held() {
    let pool = pool(4, 8, None);
    let rng = &mut Rng::with_seed(1);
    let tenant = tenant(&pool, "busy", 2);
    let held: Vec<_> = (0..400).map(|_| request(&pool, &tenant, rng)).collect();
    (0..400).for_each(|_| drop(request(&pool, &tenant, rng)));
    let lost: Vec<_> = held.into_iter().filter(|lease| lease.worker() < 8).collect();
    assert!(lost.len() > 80);
    assert!(lost.into_iter().all(|lease| {
        lease
            .retry(Failure::Replayable, NO_LABEL, at(0), rng)
            .is_ok_and(|selection| selection.served().is_some())
    }));
}

#[test]
fn threads_never_take_more_slots_than_there_are() {
    let pool = pool(1, 1, Some(2));
    let tenant = tenant(&pool, "acme", 1);
    let holding = AtomicU32::new(0);
    let contend = |seed| {
        let rng = &mut Rng::with_seed(seed);
        for _ in 0..20_000 {
            if let Some(_lease) = pool.select(&tenant, Work::Request, at(0), rng).served() {
                assert!(holding.fetch_add(1, Ordering::SeqCst) < 2);
                holding.fetch_sub(1, Ordering::SeqCst);
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || contend(seed)))));
    assert_eq!(pool.workers()[0].requests(), 0);
}

#[test]
fn a_refused_connection_is_not_counted_as_an_attempt() {
    let pool = pool(4, 8, None);
    let rng = &mut Rng::with_seed(1);
    let mut lease = request(&pool, &tenant(&pool, "acme", 2), rng);
    let mut tried = BTreeSet::from([lease.worker()]);
    for _ in 0..7 {
        lease = lease.retry(Failure::Refused, NO_LABEL, at(0), rng).unwrap().lease();
        assert!(tried.insert(lease.worker()));
    }
    assert_eq!(
        lease.retry(Failure::Refused, NO_LABEL, at(0), rng).err(),
        Some(GaveUp::OutOfAttempts)
    );
}

#[test]
fn a_detached_lease_keeps_its_slot_until_it_is_attached_and_dropped() {
    let pool = pool(1, 1, Some(1));
    let detached = ask(&pool, &tenant(&pool, "acme", 1)).lease().detach();
    assert_eq!(pool.workers()[0].requests(), 1);
    drop(pool.attach(detached));
    assert_eq!(pool.workers()[0].requests(), 0);
}
