//! What counts as a crash, a hang or a failing worker, and what does not.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use crate::support::{
    Gate, Message, Mock, OK, Peer, Router, Sample, listener, pool, unused_address, wait_until,
};

const ERROR: &str = "HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n";

fn before(addresses: &[&str], pool_keys: &str) -> Router {
    Router::start(
        &(listener("http", "") + "[tenancy]\nunknown = 'by-host'\n" + &pool(pool_keys, addresses)),
    )
}

fn before_mocks(workers: &[Mock], pool_keys: &str) -> Router {
    before(&workers.iter().map(|worker| worker.address.as_str()).collect::<Vec<_>>(), pool_keys)
}

/// Gives each of some tenants a history of quick answers.
fn warm_up(router: &Router, path: &str) {
    let mut client = router.connect();
    (0..120).for_each(|n| assert_eq!(client.get(&format!("t{}", n % 4), path).status(), 200));
}

/// An operator's command comes out with the next tick, after all that went before it.
#[track_caller]
fn assert_no_alarm(router: &Router) {
    router.admin("POST", "/v1/tenants/marker/quarantine");
    wait_until("the router has ticked", || {
        router.event_kinds().contains(&"tenant_quarantined".to_owned())
    });
    let mut kinds = router.event_kinds();
    kinds.retain(|kind| !matches!(kind.as_str(), "worker_down" | "worker_up"));
    assert_eq!(kinds, ["tenant_quarantined"]);
}

fn pass_time(span: Duration) {
    let end = Instant::now() + span;
    wait_until("the time has passed", || Instant::now() >= end);
}

#[test]
fn a_death_on_a_pooled_connection_counts_and_the_request_kills_twice_at_most() {
    let deadly = |request: &Message| request.start().contains("/deadly");
    let workers = [(); 4].map(|()| Mock::answering(move |r| if deadly(r) { "" } else { OK }));
    let router = before_mocks(&workers, "timeouts.idle = '1h'");
    warm_up(&router, "/");

    assert_eq!(router.get("t0", "/deadly").refusal(), (502, "worker_closed"));
    assert_eq!(workers.iter().flat_map(Mock::requests).filter(deadly).count(), 2);
    wait_until("it is reported", || router.event_kinds().contains(&"worker_crashed".to_owned()));
}

#[test]
fn a_client_that_leaves_does_not_hide_the_death_that_it_caused() {
    let (left, has_left) = Gate::pair();
    let worker = Mock::answering(move |_| {
        has_left.pass();
        ""
    });
    let router = before(&[&worker.address], "");
    let mut client = router.connect();
    client.send("GET /deadly HTTP/1.1\r\nHost: a\r\n\r\n");
    worker.await_requests(1);
    client.reset();
    router.await_errors("client_left", 1);
    left.open();
    wait_until("it is reported", || {
        router.api("/v1/incidents")["incidents"][0]["requests"][0]["pattern"] == "GET /deadly"
    });
}

#[test]
fn exceptions_in_mid_response_are_no_crashes() {
    let worker = Mock::new(|mut peer| {
        while let Some(request) = peer.message() {
            if request.start().contains("/csv") {
                peer.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na,\r\n");
                return;
            }
            peer.send(OK);
        }
    });
    let router = before(&[&worker.address], "worker_capacity = 1");
    for _ in 0..10 {
        warm_up(&router, "/");
        let answer = router.connect().send("POST /csv HTTP/1.1\r\nHost: t0\r\n\r\n").message();
        assert!(answer.is_none_or(|answer| answer.status() == 502));
    }
    assert_no_alarm(&router);
}

#[test]
fn keep_alive_races_are_no_crashes() {
    let worker = Mock::new(|mut peer| {
        peer.message();
        // The next request is left unread, as when the worker's idle timer has just run out.
        peer.send(OK).socket.peek(&mut [0]).unwrap();
    });
    let router = before(&[&worker.address], "timeouts.idle = '1h'");
    warm_up(&router, "/");
    assert_no_alarm(&router);
}

#[test]
fn a_worker_that_stops_between_requests_is_down_but_has_not_crashed() {
    let mut workers = [(); 2].map(|()| Sample::at(&unused_address(), &[]));
    let router = before(&[&workers[0].address, &workers[1].address], "health.interval = '20ms'");
    warm_up(&router, "/");
    workers[0].kill();
    router.await_worker(0, "state", "down");
    warm_up(&router, "/");
    assert_no_alarm(&router);
}

#[test]
fn slow_requests_run_once_and_show_who_holds_the_slots() {
    let (gate, held) = Gate::pair();
    let slow = |request: &Message| request.start().contains("?slow");
    let workers = [(); 2].map(|()| {
        let held = held.clone();
        Mock::answering(move |request| {
            slow(request).then(|| held.pass());
            OK
        })
    });
    let router = before_mocks(&workers, "worker_capacity = 64");
    warm_up(&router, "/report");

    let start = |n: usize| {
        let mut client = router.connect();
        client.send(format!(
            "{} /report?slow HTTP/1.1\r\nHost: t{}\r\n\r\n",
            ["GET", "GET", "DELETE"][n % 3],
            n % 4
        ));
        client
    };
    let clients: Vec<_> = (0..12).map(start).collect();
    pass_time(Duration::from_secs(3));
    let told = router.setup.run(&["explain", "t0"]).1;
    assert!(told.contains("2 slots  t0  GET /report     127.0.0.1"), "{told}");

    gate.open();
    clients.into_iter().for_each(|mut client| assert_eq!(client.response().status(), 200));
    assert_eq!(workers.iter().flat_map(Mock::requests).filter(slow).count(), 12);
    assert_no_alarm(&router);
}

#[test]
fn a_worker_that_also_ignores_probes_hangs_and_its_gets_are_answered_elsewhere() {
    let workers = [(); 2].map(|()| Sample::start());
    let router = before(
        &[&workers[0].address, &workers[1].address],
        "worker_capacity = 64\ntimeouts.idle = '0s'",
    );
    warm_up(&router, "/");
    let mut order = Peer::connect(workers[0].address.parse().unwrap());
    order.send("GET /?hang=1h HTTP/1.1\r\nHost: a\r\n\r\n");

    let has_hung = || router.event_kinds().contains(&"worker_hung".to_owned());
    thread::scope(|scope| {
        for n in 0..8 {
            let (router, has_hung) = (&router, &has_hung);
            scope.spawn(move || {
                wait_until("the hang is reported", || {
                    assert_eq!(router.get(&format!("t{}", n % 4), "/").status(), 200);
                    has_hung()
                });
            });
        }
    });
}

#[test]
fn a_router_that_was_paused_blames_no_worker() {
    let workers = [(); 2].map(|()| Sample::at("127.0.0.1:0", &["--service", "20ms"]));
    let keys = "worker_capacity = 16\nhealth = { path = '/', interval = '10ms', timeout = '1s', fall = 1 }";
    let router = before(&[&workers[0].address, &workers[1].address], keys);
    let serving = router.serving();
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for n in 0..8 {
            let (router, is_over) = (&router, &is_over);
            let mut client = router.connect();
            scope.spawn(move || {
                wait_until("the pause is over", || {
                    assert_eq!(client.get(&format!("t{n}"), "/").status(), 200);
                    is_over.load(SeqCst)
                });
            });
        }
        let served = || router.metric("iris_requests_total");
        wait_until("all have a history", || served() > 200);
        kill_process(serving, Signal::STOP).unwrap();
        pass_time(Duration::from_millis(2500));
        kill_process(serving, Signal::CONT).unwrap();
        let then = served();
        wait_until("traffic flows again", || served() > then + 100);
        is_over.store(true, SeqCst);
    });
    assert_no_alarm(&router);
    assert!(router.metric("iris_retries_total") == 0 && router.events("worker is down").is_empty());
}

#[test]
fn a_worker_that_fails_everyone_loses_its_traffic_until_it_is_mended() {
    let is_broken = Arc::new(AtomicBool::new(true));
    let state = is_broken.clone();
    let broken = Mock::answering(move |_| if state.load(SeqCst) { ERROR } else { OK });
    let workers = [broken, Mock::answering(|_| OK), Mock::answering(|_| OK)];
    let router = before_mocks(&workers, "timeouts.idle = '0s'");
    let errors =
        || (0..100).filter(|n| router.get(&format!("t{}", n % 10), "/").status() != 200).count();

    wait_until("it is failing", || errors() < 100 && router.worker(0)["state"] == "failing");
    assert!(errors() <= 5);
    assert!(router.setup.run(&["status"]).1.contains("failing: answers with errors"));

    is_broken.store(false, SeqCst);
    wait_until("it has recovered", || {
        errors() == 0 && router.event_kinds().contains(&"worker_recovered".to_owned())
    });
}

#[test]
fn no_tenant_can_make_a_worker_fail_alone() {
    let workers = [(); 3]
        .map(|()| Mock::answering(|r| if r.field("host") == Some("bad") { ERROR } else { OK }));
    let router = before_mocks(&workers, "admission.throttle = false");
    for n in 0..600 {
        router.get(&if n % 20 == 0 { format!("t{n}") } else { "bad".to_owned() }, "/");
    }
    assert_no_alarm(&router);
}

#[test]
fn a_streams_lifetime_is_no_latency() {
    let worker = Mock::new(|mut peer| {
        let head = match peer.head().unwrap().field("upgrade") {
            Some(_) => "101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: upgrade",
            None => "200 OK\r\nContent-Type: text/event-stream",
        };
        peer.send(format!("HTTP/1.1 {head}\r\n\r\n"));
    });
    let router = before(&[&worker.address], "");
    for fields in ["Upgrade: websocket\r\nConnection: upgrade", "Connection: close"] {
        router.connect().send(format!("GET / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n")).rest();
    }
    wait_until("both have ended", || router.metric("iris_requests_total") == 2);
    assert_eq!(router.metric("iris_request_duration_seconds_count"), 0);
}
