use std::collections::BTreeSet;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use iris::{Lease, Outcome, Refusal, Router, Sharder, TenantPolicy, Topology, Worker};

use crate::{WAIT_LIMIT, fleet, wait_until};

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn one_worker(capacity: u32, max_wait: Duration) -> Router {
    let topology = fleet(1, 1).worker_capacity(capacity).build().unwrap();
    Router::builder(topology).max_wait(max_wait).build().unwrap()
}

/// Holding the leases makes the tenant spread over all that it may use.
pub fn reach(router: &Router, tenant: &str) -> BTreeSet<Worker> {
    let leases: Vec<_> = (0..100).map(|_| router.blocking_route(tenant).unwrap()).collect();
    leases.iter().map(|lease| lease.worker().clone()).collect()
}

#[test]
fn a_tenant_reaches_its_footprint_and_nothing_else() {
    let topology = fleet(2, 8).build().unwrap();
    let sharder = Sharder::new(topology.clone());
    let router = Router::builder(topology).build().unwrap();
    for tenant in ["acme", "Globex"] {
        assert_eq!(reach(&router, tenant), sharder.footprint(tenant).into_iter().collect());
    }
    router.set_policy("ACME", TenantPolicy::default().shard_size(3)).unwrap();
    let wider = Sharder::new(fleet(2, 8).shard_size(3).build().unwrap());
    assert_eq!(reach(&router, "acme"), wider.footprint("acme").into_iter().collect());
}

#[test]
fn every_end_of_a_lease_frees_its_slot() {
    use Outcome::*;
    let router = one_worker(1, Duration::ZERO);
    for outcome in [None, Some(Succeeded), Some(Failed), Some(Unsent), Some(TimedOut), Some(Broken)]
    {
        let lease = router.blocking_route("acme").unwrap();
        assert_eq!(router.blocking_route("globex").unwrap_err(), Refusal::NoRoom);
        match outcome {
            Some(outcome) => lease.finish(outcome),
            None => drop(lease),
        }
    }
    let mut stream = router.blocking_route("acme").unwrap();
    stream.become_stream();
    let _request = router.blocking_route("acme").unwrap();
    stream.finish(Succeeded);
    assert_eq!(router.blocking_route("acme").unwrap_err(), Refusal::OverShare);
}

#[test]
fn a_lease_outlives_its_router_on_another_thread() {
    let router = Router::builder(fleet(2, 2).build().unwrap()).build().unwrap();
    let lease = router.blocking_route("acme").unwrap();
    let first = lease.worker().clone();
    drop(router);
    let second = std::thread::spawn(|| lease.blocking_retry(Outcome::Broken)).join().unwrap();
    assert_ne!(second.unwrap().worker().layer(), first.layer());
}

#[tokio::test]
async fn a_waiting_task_and_a_waiting_thread_get_the_slot_in_turn() {
    let router = one_worker(1, WAIT_LIMIT);
    let held = router.route("acme").await.unwrap();
    let for_task = router.clone();
    let for_thread = router.clone();
    let task = tokio::spawn(async move { for_task.route("globex").await.map(drop) });
    let thread = std::thread::spawn(move || for_thread.blocking_route("initech").map(drop));
    tokio::task::yield_now().await;
    assert!(!task.is_finished() && !thread.is_finished());
    drop(held);
    assert_eq!(task.await.unwrap(), Ok(()));
    assert_eq!(thread.join().unwrap(), Ok(()));
}

#[test]
fn a_wait_ends_at_its_deadline_without_a_runtime() {
    let router = one_worker(1, Duration::from_millis(20));
    let _held = router.blocking_route("acme").unwrap();
    assert_eq!(router.blocking_route("globex").unwrap_err(), Refusal::NoRoom);
}

#[test]
fn a_quiet_tenant_does_not_wait_behind_a_hog() {
    let router = one_worker(2, WAIT_LIMIT);
    let mut held: Vec<Lease> = (0..2).map(|_| router.blocking_route("hog").unwrap()).collect();
    let mut hog = pin!(router.route("hog"));
    let mut quiet = pin!(router.route("quiet"));
    assert!(poll(hog.as_mut()).is_pending() && poll(quiet.as_mut()).is_pending());
    held.pop();
    assert!(poll(hog).is_pending());
    assert!(matches!(poll(quiet), Poll::Ready(Ok(_))));
}

#[test]
fn a_dropped_wait_gives_back_the_slot_that_it_was_granted() {
    let router = one_worker(1, WAIT_LIMIT);
    let held = router.blocking_route("acme").unwrap();
    let mut waiting = Box::pin(router.route("globex"));
    assert!(poll(waiting.as_mut()).is_pending());
    drop(held);
    drop(waiting);
    assert!(matches!(poll(pin!(router.route("acme"))), Poll::Ready(Ok(_))));
}

#[test]
fn retries_are_bounded_for_each_request_and_each_tenant() {
    let router = Router::builder(fleet(2, 8).build().unwrap()).build().unwrap();
    let mut next = router.blocking_route("acme");
    let mut tried = BTreeSet::new();
    while let Ok(lease) = next {
        assert!(tried.insert(lease.worker().clone()));
        next = lease.blocking_retry(Outcome::Unsent);
    }
    assert_eq!((tried.len(), next.unwrap_err()), (3, Refusal::OutOfRetries));

    let retry = || router.blocking_route("acme").unwrap().blocking_retry(Outcome::TimedOut);
    let granted = (0..100).filter(|_| retry().is_ok()).count();
    assert!((20..=40).contains(&granted), "{granted}");
}

#[test]
fn a_policy_limits_its_tenant_alone_until_it_is_reset() {
    let router = Router::builder(fleet(1, 4).build().unwrap()).build().unwrap();
    router.set_policy("acme", TenantPolicy::default().max_in_flight(1)).unwrap();
    router.set_policy("trial", TenantPolicy::default().rate_limit(1, WAIT_LIMIT * 60)).unwrap();
    let _held = ["acme", "trial", "other"].map(|tenant| router.blocking_route(tenant).unwrap());
    let refusals = ["acme", "trial", "other"].map(|tenant| router.blocking_route(tenant).err());
    assert_eq!(refusals, [Some(Refusal::InFlightLimit), Some(Refusal::RateLimit), None]);

    router.set_policy("acme", TenantPolicy::default()).unwrap();
    assert!(router.blocking_route("acme").is_ok());
}

#[test]
fn routers_divide_a_workers_capacity() {
    let builder = Router::builder(fleet(1, 1).worker_capacity(6).build().unwrap());
    let router = builder.routers(3).max_wait(Duration::ZERO).build().unwrap();
    let leases: Vec<_> = (0..6).filter_map(|_| router.blocking_route("acme").ok()).collect();
    assert_eq!(leases.len(), 2);
}

#[test]
fn a_new_topology_moves_tenants_and_keeps_the_slots_of_workers_that_stay() {
    let of =
        |ids: &[&str]| Topology::builder("s").layer("a", ids).worker_capacity(1).build().unwrap();
    let router = Router::builder(of(&[])).max_wait(Duration::ZERO).build().unwrap();
    assert_eq!(router.blocking_route("acme").unwrap_err(), Refusal::NoLiveWorker);

    router.set_topology(of(&["old"]));
    let on_old = router.blocking_route("acme").unwrap();
    router.set_topology(of(&["old", "new"]));
    let on_new = router.blocking_route("acme").unwrap();
    assert_eq!(on_new.worker().id(), "new");
    assert!(router.blocking_route("acme").is_err());

    router.set_topology(of(&["new"]));
    assert_eq!(on_old.worker().id(), "old");
    on_old.finish(Outcome::Succeeded);
    assert!(router.blocking_route("acme").is_err());
    on_new.finish(Outcome::Succeeded);
    assert_eq!(router.blocking_route("acme").unwrap().worker().id(), "new");
}

#[test]
fn no_slot_is_lost_while_threads_route_and_the_topology_changes() {
    let of = |workers| fleet(1, workers).shard_size(8).worker_capacity(1).build().unwrap();
    let router = Router::builder(of(4)).max_wait(Duration::from_millis(1)).build().unwrap();
    std::thread::scope(|scope| {
        for tenant in ["a", "b", "c", "a"] {
            scope.spawn(|| {
                for _ in 0..300 {
                    let lease = router.blocking_route(tenant);
                    let retried = lease.and_then(|lease| lease.blocking_retry(Outcome::Unsent));
                    retried.into_iter().for_each(|lease| lease.finish(Outcome::Succeeded));
                }
            });
        }
        (0..200).for_each(|round| router.set_topology(of(2 + round % 5)));
    });
    router.set_topology(of(4));
    let leases: Vec<_> = (0..5).filter_map(|_| router.blocking_route("a").ok()).collect();
    assert_eq!(leases.len(), 4);
}

#[test]
fn bad_settings_and_names_are_refused() {
    let builder = Router::builder(fleet(1, 4).build().unwrap());
    assert!(
        builder.clone().routers(0).build().unwrap_err().to_string().contains("routers is zero")
    );
    assert!(builder.clone().active_tenants(0).build().is_err());
    let router = builder.max_wait(Duration::MAX).build().unwrap();
    for name in [String::new(), "x".repeat(254)] {
        assert_eq!(router.blocking_route(&name).unwrap_err(), Refusal::InvalidTenant);
        assert!(router.quarantine(&name, None).is_err());
    }
    let policy = TenantPolicy::default;
    for zero in [policy().weight(0), policy().shard_size(0), policy().rate_limit(1, Duration::ZERO)]
    {
        assert!(router.set_policy("acme", zero).unwrap_err().to_string().contains("is zero"));
    }
    let most = policy().shard_size(usize::MAX).weight(u32::MAX).rate_limit(u32::MAX, Duration::MAX);
    router.set_policy("acme", most).unwrap();
    assert_eq!(reach(&router, "acme").len(), 4);
}

#[test]
fn a_tenant_that_outgrows_its_shard_gets_the_next_rank_unless_growth_is_off() {
    let builder = Router::builder(fleet(1, 16).worker_capacity(1).build().unwrap());
    let builder = builder.max_wait(Duration::ZERO);
    // The fixed one is ahead, so it would have grown first.
    let fixed = builder.clone().growth(false).build().unwrap();
    let growing = builder.build().unwrap();
    let served_of_three = |router: &Router| {
        let leases: Vec<_> = (0..3).filter_map(|_| router.blocking_route("acme").ok()).collect();
        std::thread::sleep(Duration::from_millis(20));
        leases.into_iter().map(|lease| lease.finish(Outcome::Succeeded)).count()
    };
    wait_until("it grows", || {
        assert_eq!(served_of_three(&fixed), 2);
        served_of_three(&growing) == 3
    });
    assert_eq!(served_of_three(&fixed), 2);
}
