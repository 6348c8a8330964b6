//! What clients can make the router hold, and for how long.

use crate::support::h2::{Client, block_on};
use crate::support::{Gate, Mock, OK, Peer, Router, Setup, listener, pool, wait_until};

fn start(settings: &str, more: &str) -> (Mock, Router) {
    let worker = Mock::answering(|_| OK);
    let config =
        format!("{settings}\n{}{more}{}", listener("http", ""), pool("", &[&worker.address]));
    (worker, Router::start(&config))
}

fn is_served(router: &Router, host: &str) -> bool {
    let mut client = router.connect();
    client.try_send(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"));
    client.message().is_some_and(|response| response.status() == 200)
}

#[test]
fn every_wait_for_a_client_ends() {
    let timeouts =
        "timeouts = { handshake = '300ms', head = '300ms', body = '300ms', idle = '300ms' }";
    let (_worker, router) =
        start(timeouts, &(listener("https", "") + &listener("tcp", "proxy_protocol = true")));
    let cases: [(usize, &[u8], &str); 8] = [
        (0, b"", ""),
        (0, b"GET / HTTP/1.1\r\nHost: a\r\n", "HTTP/1.1 408"),
        (0, b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf", "HTTP/1.1 408"),
        (0, b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 999999\r\n\r\nhalf", "HTTP/1.1 408"),
        (0, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", "HTTP/1.1 200"),
        (0, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0", ""),
        (1, b"\x16\x03\x01", ""),
        (2, b"PROXY ", ""),
    ];
    let clients = cases.map(|(listener, sent, answer)| {
        let mut client = Peer::connect(router.address(listener));
        client.send(sent);
        (client, answer)
    });
    for (mut client, answer) in clients {
        assert!(client.rest().starts_with(answer.as_bytes()), "{answer}");
    }
    wait_until("all is freed", || router.metric("iris_connections_open") == 0);
}

#[test]
fn trickling_does_not_extend_the_time_for_a_head() {
    let (_worker, router) = start("timeouts.head = '200ms'", "");
    let mut client = router.connect();
    client.send("GET / HTTP/1.1\r\nA: ");
    wait_until("it is refused", || !client.try_send("a") || router.metric("iris_errors_total") > 0);
    assert_eq!(client.response().refusal(), (408, "client_timeout"));
}

#[test]
fn a_tenant_at_its_connection_limit_gets_429_and_others_do_not() {
    let worker = Mock::new(|mut peer| {
        peer.head();
        peer.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").rest();
    });
    let tenants =
        "[tenancy]\nunknown = 'by-host'\n[tenants.roomy]\nhosts = ['roomy']\nmax_connections = 9\n";
    let limits = "limits.connections_per_tenant = 2\n".to_owned();
    let router =
        Router::start(&(limits + &listener("http", "") + tenants + &pool("", &[&worker.address])));
    let open = |host| {
        let mut client = router.connect();
        let head = client.send(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")).head().unwrap();
        (client, head)
    };
    let held = ["greedy", "greedy", "roomy", "roomy", "roomy", "other"].map(open);
    assert!(held.iter().all(|(_, head)| head.status() == 200));
    let (mut refused, head) = open("greedy");
    assert_eq!(
        (head.refusal(), refused.rest()),
        ((429, "tenant_connection_limit"), b"tenant connection limit\n".into())
    );
    held.into_iter().for_each(|(client, _)| client.reset());
    wait_until("the tenant has room again", || open("greedy").1.status() == 200);
}

#[test]
fn http2_streams_count_against_the_limits_and_a_full_router_refuses_at_once() {
    let (gate, busy) = Gate::pair();
    let worker = Mock::answering(move |_| {
        busy.pass();
        OK
    });
    let limits = "limits = { connections = 4, connections_per_tenant = 2 }\n".to_owned();
    let router = Router::start(&(limits + &listener("http", "") + &pool("", &[&worker.address])));
    block_on(async {
        let mut client = Client::connect(router.address(0)).await;
        let mut held = Vec::new();
        for (host, refusal) in [("a", 429), ("b", 503)] {
            let request = || http::Request::get(format!("http://{host}/"));
            held.extend(
                [(); 2]
                    .map(|()| client.0.send_request(request().body(()).unwrap(), true).unwrap().0),
            );
            assert_eq!(client.send(request()).await.status(), refusal);
        }
        assert_eq!(router.connect().rest(), b"");
        gate.open();
        for response in held {
            assert_eq!(response.await.unwrap().status(), 200);
        }
    });
}

#[test]
fn stalled_connections_give_way_to_new_ones() {
    let (_worker, router) =
        start("limits.connections = 40\ntimeouts = { head = '1h', body = '1h' }", "");
    let stall = |n| {
        let mut client = router.connect();
        let body = format!("POST / HTTP/1.1\r\nHost: t{n}\r\nContent-Length: 9\r\n\r\n");
        client.send(if n % 2 == 0 { "GET / HT" } else { &body });
        client
    };
    let _stalled: Vec<_> = (0..40).map(stall).collect();
    wait_until("the router is full", || router.metric("iris_connections_open") == 40);
    wait_until("another tenant is served", || is_served(&router, "other"));
    assert!(router.metric("iris_connections_evicted_total") > 0);
}

#[test]
fn running_out_of_descriptors_blames_no_worker_floods_no_log_and_passes() {
    // With the limit set too high, `accept` and `connect` really do fail.
    for limit in ["", "limits.connections = 1000\n"] {
        let worker = Mock::answering(|_| OK);
        let config = limit.to_owned()
            + &listener("http", "")
            + &pool("health.interval = '10ms'", &[&worker.address]);
        let router = Setup::new(&config).start_with_descriptors(64);
        let mut clients: Vec<_> = (0..100).map(|_| router.connect()).collect();
        for (n, client) in clients.iter_mut().enumerate() {
            client.try_send(format!("GET / HTTP/1.1\r\nHost: t{n}\r\n\r\n"));
        }
        for mut client in clients {
            let response = client.message();
            assert!(
                response
                    .is_none_or(|r| matches!(r.refusal(), (200, "") | (503, "router_exhausted")))
            );
        }
        wait_until("it has recovered", || is_served(&router, "a"));
        assert_eq!(
            (&router.worker(0)["state"], &router.worker(0)["failures"]),
            (&"up".into(), &0.into())
        );
        assert!(
            router.events("worker is down").is_empty() && router.log().len() < 12,
            "{:#?}",
            router.log()
        );
    }
}

#[test]
fn the_limits_on_heads_can_be_set() {
    let (_worker, router) = start("limits = { head_size = '1KiB', header_count = 3 }", "");
    let status = |fields: &str| {
        router
            .connect()
            .send(format!("GET / HTTP/1.1\r\nHost: a\r\n{fields}\r\n"))
            .response()
            .status()
    };
    assert_eq!([2, 3].map(|count| status(&"A: b\r\n".repeat(count))), [200, 431]);
    assert_eq!([990, 1000].map(|size| status(&format!("A: {}\r\n", "b".repeat(size)))), [200, 431]);
}

#[test]
fn a_tenants_idle_connections_give_way_to_its_own_new_ones_only() {
    // One thread, since each evicts only its own connections.
    let worker = Mock::answering(|_| OK);
    let setup = Setup::new(
        &("limits.connections_per_tenant = 2\n".to_owned()
            + &listener("http", "")
            + &pool("", &[&worker.address])),
    );
    let config = std::fs::read_to_string(setup.path("iris.toml"))
        .unwrap()
        .replace("threads = 2", "threads = 1");
    let router = setup.file("iris.toml", config).start();
    let [mut other, mut oldest, _newer] = ["other", "a", "a"].map(|host| {
        let mut client = router.connect();
        client.get(host, "/");
        client
    });
    wait_until("a new connection is served", || is_served(&router, "a"));
    assert_eq!((oldest.rest(), other.get("other", "/").status()), (vec![], 200));
}

#[test]
fn http2_clients_that_accept_no_data_cannot_hold_every_permit() {
    let (_worker, router) = start(
        "limits = { connections = 20, connections_per_tenant = 4 }\ntimeouts.body = '1h'",
        "",
    );
    let stall = |_| {
        let mut client = router.connect();
        let no_window = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x04\0\0\0\0";
        client.send(no_window).send(b"\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a");
        client
    };
    let _stalled: Vec<_> = (0..20).map(stall).collect();
    wait_until("the router is full", || router.metric("iris_connections_open") == 20);
    wait_until("another tenant is served", || is_served(&router, "other"));
}
