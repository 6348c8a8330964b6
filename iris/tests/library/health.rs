use iris::{Outcome, Probe, Refusal, Router, Sharder, Worker};

use crate::routing::reach;
use crate::{fleet, wait_until};

#[test]
fn probes_take_a_worker_out_and_bring_it_back() {
    let router = Router::builder(fleet(1, 1).build().unwrap()).build().unwrap();
    let worker = Worker::new("l0", "w0");
    let after = |probe| {
        router.report(&worker, probe);
        router.is_in_service(&worker)
    };
    assert_eq!([Probe::Failed; 3].map(after), [true, true, false]);
    assert_eq!(router.blocking_route("acme").unwrap_err(), Refusal::NoLiveWorker);
    assert_eq!([Probe::Passed; 2].map(after), [false, true]);

    let busy = router.blocking_route("acme").unwrap();
    assert_eq!([Probe::Unanswered; 4].map(after), [true; 4]);
    drop(busy);
    assert!(!after(Probe::Refused));

    router.set_topology(fleet(1, 2).build().unwrap());
    assert!(!router.is_in_service(&worker));
    let stranger = Worker::new("l0", "w9");
    router.report(&stranger, Probe::Passed);
    assert!(!router.is_in_service(&stranger));
}

#[test]
fn a_worker_that_refused_is_tried_again_unless_probes_have_taken_over() {
    let router = Router::builder(fleet(1, 2).build().unwrap()).build().unwrap();
    let refuse = || {
        let lease = router.blocking_route("acme").unwrap();
        let worker = lease.worker().clone();
        lease.finish(Outcome::Refused);
        assert!(!router.is_in_service(&worker));
        worker
    };
    let probed = refuse();
    router.report(&probed, Probe::Failed);
    let unprobed = refuse();
    wait_until("it is tried again", || router.is_in_service(&unprobed));
    assert!(!router.is_in_service(&probed));
}

#[test]
fn a_tenant_whose_workers_are_all_out_gets_no_others() {
    let topology = fleet(2, 8).build().unwrap();
    let footprint = Sharder::new(topology.clone()).footprint("acme");
    let router = Router::builder(topology).build().unwrap();
    footprint.iter().for_each(|worker| router.set_drained(worker, true));
    assert_eq!(router.blocking_route("acme").unwrap_err(), Refusal::NoLiveWorker);
    router.set_drained(&footprint[3], false);
    assert_eq!(reach(&router, "acme"), [footprint[3].clone()].into());
}
