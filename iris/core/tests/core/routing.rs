use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering};

use iris_core::{Failure, GaveUp, Lease, Pool, Probe, Refusal, Rng, Tenant, Work};
use proptest::prelude::*;

use crate::{at, pool, spec};

fn request<'a>(pool: &'a Pool, tenant: &'a Tenant, rng: &mut Rng) -> Lease<'a> {
    pool.route(tenant, Work::Request, at(0), rng).unwrap()
}

#[test]
fn a_quiet_tenant_keeps_to_two_workers_and_a_busy_one_fills_its_footprint() {
    let (pool, rng) = (pool(4, 8, Some(4)), &mut Rng::with_seed(1));
    let tenant = pool.tenant("acme", 2);
    let used: BTreeSet<_> = (0..200).map(|_| request(&pool, &tenant, rng).worker()).collect();
    assert_eq!(used, tenant.footprint().take(2).collect());

    let _held: Vec<_> = (0..32).map(|_| request(&pool, &tenant, rng)).collect();
    assert!(tenant.footprint().all(|worker| pool.workers()[worker].requests() == 4));
    assert_eq!(pool.route(&tenant, Work::Request, at(0), rng).err(), Some(Refusal::NoRoom));
}

#[test]
fn a_tenant_steps_around_workers_that_a_hog_has_filled() {
    let (pool, rng) = (pool(4, 8, None), &mut Rng::with_seed(1));
    // The same name with half the shard size covers exactly the front of the footprint.
    let (tenant, hog) = (pool.tenant("acme", 2), pool.tenant("acme", 1));
    let _held: Vec<_> = (0..80).map(|_| request(&pool, &hog, rng)).collect();
    let worker = request(&pool, &tenant, rng).worker();
    assert!(hog.footprint().all(|filled| filled != worker));
}

#[test]
fn streams_take_no_slot() {
    let (pool, rng) = (pool(1, 1, Some(1)), &mut Rng::with_seed(1));
    let tenant = pool.tenant("acme", 1);
    let mut upgraded = request(&pool, &tenant, rng);
    upgraded.become_stream();
    let held = (request(&pool, &tenant, rng), pool.route(&tenant, Work::Stream, at(0), rng));
    let worker = &pool.workers()[0];
    assert_eq!((worker.requests(), worker.streams()), (1, 2));
    drop((upgraded, held));
    assert_eq!((worker.requests(), worker.streams(), tenant.in_flight()), (0, 0, 0));
}

#[test]
fn retries_change_layer_and_stop_after_three_attempts() {
    let (pool, rng) = (pool(4, 8, None), &mut Rng::with_seed(1));
    let tenant = pool.tenant("acme", 2);
    for _ in 0..100 {
        let mut lease = request(&pool, &tenant, rng);
        let mut layers = BTreeSet::from([pool.layer_name(lease.worker())]);
        for _ in 0..2 {
            lease = lease.retry(Failure::Unsent, at(0), rng).unwrap();
            assert!(layers.insert(pool.layer_name(lease.worker())));
        }
        assert_eq!(lease.retry(Failure::Unsent, at(0), rng).err(), Some(GaveUp::OutOfAttempts));
    }
}

#[test]
fn with_one_layer_a_retry_takes_the_other_member_of_the_shard() {
    let (pool, rng) = (pool(1, 8, None), &mut Rng::with_seed(1));
    let tenant = pool.tenant("acme", 2);
    let first = request(&pool, &tenant, rng);
    let failed = first.worker();
    let second = first.retry(Failure::Replayable, at(0), rng).unwrap();
    assert_ne!(second.worker(), failed);
    let third = second.retry(Failure::Replayable, at(0), rng);
    assert_eq!(third.err(), Some(GaveUp::Refused(Refusal::NoLiveWorker)));
}

#[test]
fn a_request_that_must_not_repeat_is_not_retried() {
    let (pool, rng) = (pool(4, 8, None), &mut Rng::with_seed(1));
    let tenant = pool.tenant("acme", 2);
    let retried = request(&pool, &tenant, rng).retry(Failure::Final, at(0), rng);
    assert_eq!(retried.err(), Some(GaveUp::NotReplayable));
}

#[test]
fn the_budget_is_a_fifth_of_the_tenants_own_requests_after_a_burst() {
    let (pool, rng) = (pool(4, 8, None), &mut Rng::with_seed(1));
    let mut retried = |tenant: &Tenant, failure, requests| {
        let mut retry = || request(&pool, tenant, rng).retry(failure, at(0), rng).is_ok();
        (0..requests).filter(|_| retry()).count()
    };
    let (failing, other) = (pool.tenant("failing", 2), pool.tenant("other", 2));
    assert_eq!(retried(&failing, Failure::Replayable, 1001), 20 + 200);
    assert_eq!(retried(&failing, Failure::Unsent, 100), 100, "failed connects are free");
    assert_eq!(retried(&other, Failure::Replayable, 20), 20);
}

#[test]
fn a_busy_tenant_can_retry_all_that_a_lost_layer_held() {
    let (pool, rng) = (pool(4, 8, None), &mut Rng::with_seed(1));
    let tenant = pool.tenant("busy", 2);
    let held: Vec<_> = (0..400).map(|_| request(&pool, &tenant, rng)).collect();
    (0..400).for_each(|_| drop(request(&pool, &tenant, rng)));
    let lost: Vec<_> = held.into_iter().filter(|lease| lease.worker() < 8).collect();
    assert!(lost.len() > 80);
    assert!(lost.into_iter().all(|lease| lease.retry(Failure::Replayable, at(0), rng).is_ok()));
}

#[test]
fn threads_never_take_more_slots_than_there_are() {
    let pool = pool(1, 1, Some(2));
    let (tenant, holding) = (pool.tenant("acme", 1), AtomicU32::new(0));
    let contend = |seed| {
        let rng = &mut Rng::with_seed(seed);
        for _ in 0..20_000 {
            if let Ok(_lease) = pool.route(&tenant, Work::Request, at(0), rng) {
                assert!(holding.fetch_add(1, Ordering::SeqCst) < 2);
                holding.fetch_sub(1, Ordering::SeqCst);
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || contend(seed)))));
    assert_eq!(pool.workers()[0].requests(), 0);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_sequence_of_failures_sends_a_tenant_outside_its_footprint(
        seed: u64, layers in 1..5usize, workers in 1..9usize, size in 1..4usize, partition: bool,
    ) {
        let mut spec = spec(layers, workers, Some(2));
        if partition {
            spec.strategy = iris_core::Strategy::Partition;
        }
        let (pool, rng) = (Pool::new("seed", &spec), &mut Rng::with_seed(seed));
        let tenants = ["a", "b", "c"].map(|name| (name, pool.tenant(name, size)));
        let mut held: Vec<(&str, Lease<'_>)> = Vec::new();

        for second in 0..300 {
            let mut granted = None;
            match rng.u8(..5) {
                0 | 1 => {
                    let probes = [Probe::Passed, Probe::Passed, Probe::Failed, Probe::Refused];
                    let probe = probes[rng.usize(..probes.len())];
                    pool.record_probe(rng.usize(..layers * workers), probe, at(second));
                }
                2 if !held.is_empty() => {
                    let (name, lease) = held.swap_remove(rng.usize(..held.len()));
                    let failure = [Failure::Unsent, Failure::Replayable, Failure::Final];
                    let retried = lease.retry(failure[rng.usize(..3)], at(second), rng);
                    granted = retried.ok().map(|lease| (name, lease));
                }
                _ => {
                    let (name, tenant) = &tenants[rng.usize(..3)];
                    let mut workers = tenant.footprint().map(|w| &pool.workers()[w]);
                    let possible = workers.any(|w| w.in_service() && w.requests() < 2);
                    let routed = pool.route(tenant, Work::Request, at(second), rng);
                    prop_assert_eq!(routed.is_ok(), possible);
                    granted = routed.ok().map(|lease| (*name, lease));
                }
            }
            if let Some((name, lease)) = granted {
                let worker = &pool.workers()[lease.worker()];
                let shard = pool.placement().shard(name, worker.layer(), size);
                prop_assert!(shard.contains(&lease.worker()));
                prop_assert!(worker.in_service() && worker.requests() <= 2);
                held.push((name, lease));
            }
            let taken: u32 = pool.workers().iter().map(|worker| worker.requests()).sum();
            prop_assert_eq!(taken as usize, held.len());
        }
    }
}
