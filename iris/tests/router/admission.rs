//! Queueing, a tenant's own limits, the throttle and load feedback, as clients see them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::support::{
    Gate, Mock, OK, Peer, Router, Sample, h2 as peer, listener, pool, wait_until,
};

const BY_HOST: &str = "[tenancy]\nunknown = 'by-host'\n";

fn start(more: &str, pool_keys: &str, workers: &[&str]) -> Router {
    Router::start(&(listener("http", "") + BY_HOST + more + &pool(pool_keys, workers)))
}

/// A worker that answers `/held` only once the gate opens.
fn holding() -> (Gate, Mock) {
    let (gate, held) = Gate::pair();
    let worker = Mock::answering(move |request| {
        if request.start().contains("/held") {
            held.pass();
        }
        OK
    });
    (gate, worker)
}

fn hold(router: &Router, host: &str) -> Peer {
    let mut client = router.connect();
    client.send(format!("GET /held HTTP/1.1\r\nHost: {host}\r\n\r\n"));
    client
}

#[test]
fn a_hog_queues_at_its_share_and_others_walk_past_it() {
    let (gate, worker) = holding();
    let router = start("", "worker_capacity = 16\nadmission.wait = '1h'", &[&worker.address]);
    router.get("other", "/");
    let hogs: Vec<_> = (0..20).map(|_| hold(&router, "hog")).collect();
    wait_until("all are in", || {
        let hog = router.api("/v1/tenants/hog");
        hog["in_flight"].as_u64().unwrap() + hog["queued"].as_u64().unwrap() == 20
    });
    // The first request is not known to be costly, and may take its slot beside another thread's.
    assert!((7..=8).contains(&router.metric("iris_requests_queued")));
    assert_eq!(router.get("other", "/").status(), 200);
    gate.open();
    hogs.into_iter().for_each(|mut hog| assert_eq!(hog.response().status(), 200));
}

#[test]
fn a_wait_that_runs_out_is_429_for_the_tenant_that_filled_the_worker_and_503_for_others() {
    let (gate, worker) = holding();
    let router = start("", "worker_capacity = 1\nadmission.wait = '20ms'", &[&worker.address]);
    let _held = hold(&router, "hog");
    worker.await_requests(1);
    for (host, refusal) in [("hog", (429, "over_share")), ("other", (503, "no_room"))] {
        let response = router.get(host, "/");
        assert_eq!((response.refusal(), response.field("retry-after").is_some()), (refusal, true));
    }
    gate.open();
}

#[test]
fn a_client_that_leaves_the_queue_never_reaches_a_worker() {
    let (gate, worker) = holding();
    let router = start("", "worker_capacity = 1\nadmission.wait = '1h'", &[&worker.address]);
    let mut first = hold(&router, "a");
    worker.await_requests(1);
    let second = hold(&router, "b");
    wait_until("it is queued", || router.metric("iris_requests_queued") == 1);
    second.reset();
    router.await_errors("client_left", 1);
    gate.open();
    assert_eq!((first.response().status(), router.get("c", "/").status()), (200, 200));
    assert_eq!(worker.requests().len(), 2);
}

#[test]
fn a_tenants_own_limits_give_429() {
    let (gate, worker) = holding();
    let tenants = "[tenants]\nrated = { hosts = ['rated'], rate_limit = '3/h' }\nnarrow = { hosts = ['narrow'], max_in_flight = 1 }\n";
    let router = start(tenants, "", &[&worker.address]);
    let _held = hold(&router, "narrow");
    worker.await_requests(1);
    assert_eq!(router.get("narrow", "/").refusal(), (429, "in_flight_limit"));
    (0..3).for_each(|_| assert_eq!(router.get("rated", "/").status(), 200));
    assert_eq!(router.get("rated", "/").refusal(), (429, "rate_limit"));
    gate.open();
}

#[test]
fn a_storm_of_errors_is_throttled_unless_the_tenant_is_exempt() {
    let worker = Sample::start();
    let router =
        start("[tenants.exempt]\nhosts = ['exempt']\nthrottle = false\n", "", &[&worker.address]);
    let mut client = router.connect();
    assert!((0..200).all(|_| client.get("exempt", "/?status=500").status() == 500));
    assert!((0..5000).any(|_| client.get("storm", "/?status=500").refusal() == (429, "throttled")));
    assert_eq!(client.get("other", "/").status(), 200);
}

#[test]
fn load_reports_in_heads_trailers_and_probes_cost_traffic_and_stay_hidden() {
    const REPORT: &str = "Endpoint-Load-Metrics: TEXT cpu_utilization=0.95\r\n";
    let in_head = Mock::answering(|_| format!("HTTP/1.1 204 OK\r\n{REPORT}\r\n"));
    let in_trailers = Mock::answering(|_| {
        format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n{REPORT}\r\n")
    });
    let in_grpc_trailers = peer::worker(|_, mut respond| async move {
        let report =
            ("endpoint-load-metrics-bin".parse().unwrap(), "CWZmZmZmZu4/".parse().unwrap());
        let mut body = respond.send_response(http::Response::new(()), false).unwrap();
        body.send_trailers([report].into_iter().collect()).unwrap();
    });
    let has_fallen = |router: &Router| {
        let metrics = router.admin("GET", "/metrics");
        let mut lines = metrics.text().lines();
        lines.any(|line| line.starts_with("iris_worker_share_ratio") && line.ends_with(" 0.14"))
    };
    for (worker, keys) in
        [(&in_head, ""), (&in_trailers, ""), (&in_grpc_trailers, "protocol = 'http2'")]
    {
        let router = start("", keys, &[&worker.address]);
        let response = router.get("a", "/");
        assert!(!(response.head + &response.trailers).to_lowercase().contains("load-metrics"));
        wait_until("its share has fallen", || has_fallen(&router));
    }
    let probed = start("", "health.path = '/'", &[&in_head.address]);
    wait_until("its share has fallen", || has_fallen(&probed));
}

#[test]
fn gets_are_hedged_from_a_hung_worker_which_keeps_their_slots_and_stays_in_service() {
    static HUNG: AtomicUsize = AtomicUsize::new(0);
    static IS_FROZEN: AtomicBool = AtomicBool::new(false);
    let (gate, thaw) = Gate::pair();
    let hanging = Mock::answering(move |request| {
        if IS_FROZEN.load(SeqCst) {
            HUNG.fetch_add(usize::from(request.start().contains("/held")), SeqCst);
            thaw.pass();
        }
        OK
    });
    let sound = Mock::answering(|_| OK);
    let router = start("", "worker_capacity = 64", &[&hanging.address, &sound.address]);
    let hosts = ["a", "b", "c", "d", "e", "f"];
    // The router must know how long answers usually take.
    hosts.repeat(20).into_iter().for_each(|host| _ = router.get(host, "/held"));

    router.setup.run(&["drain", &sound.address]);
    IS_FROZEN.store(true, SeqCst);
    let mut post = router.connect();
    post.send("POST /held HTTP/1.1\r\nHost: a\r\n\r\n");
    let gets = hosts.map(|host| hold(&router, host));
    wait_until("all are at the hung worker", || HUNG.load(SeqCst) == 7);
    router.setup.run(&["undrain", &sound.address]);

    gets.into_iter().for_each(|mut get| assert_eq!(get.response().status(), 200));
    assert_eq!(
        (&router.worker(0)["state"], &router.worker(0)["in_flight"]),
        (&"stalled".into(), &7.into())
    );
    gate.open();
    assert_eq!(post.response().status(), 200);
    assert!(sound.requests().iter().all(|request| request.start().starts_with("GET")));
    router.await_worker(0, "state", "up");
    router.await_worker(0, "in_flight", 0);
}
