//! Exchanges that take time: slow clients, early answers, events and upgrades.

use crate::support::{Gate, Mock, OK, Peer, Router, listener, noise, pool};

const EVENTS: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";

fn post(length: usize, more: &str) -> String {
    format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n{more}\r\n")
}

/// Returns once a request that the worker ignores has run into `timeouts.response`, which shows
/// that so much time has passed for every other exchange too.
fn outlast_response_timeout(router: &Router) {
    assert_eq!(router.get("a", "/ignored").status(), 504);
}

fn unless_ignored(serve: impl Fn(Peer) + Send + Sync + 'static) -> Mock {
    Mock::new(move |mut peer| match peer.head().unwrap().start().contains("/ignored") {
        true => drop(peer.rest()),
        false => serve(peer),
    })
}

#[test]
fn a_client_that_expects_100_gets_it_or_the_refusal_at_once() {
    let worker = Mock::answering(|_| OK);
    let router = Router::start(
        &(listener("http", "") + "[tenants.a]\nhosts = ['a']\n" + &pool("", &[&worker.address])),
    );
    for length in [10, 1 << 20] {
        let mut client = router.connect();
        let head = post(length, "Expect: 100-continue\r\n");
        assert_eq!(client.send(&head).response().status(), 100);
        assert_eq!(client.send(noise(length)).response().status(), 200);
        assert_eq!((worker.last().body.len(), worker.last().field("expect")), (length, None));
        assert_eq!(client.send(head.replace("Host: a", "Host: b")).response().status(), 421);
    }
}

#[test]
fn an_upload_that_the_worker_refuses_after_the_head_gets_its_413() {
    let worker = Mock::new(|mut peer| {
        peer.head();
        peer.send("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n");
    });
    let router = Router::before(&worker.address, "");
    let body = noise(20_000_000);
    for _ in 0..3 {
        // Like many clients, this one reads nothing until it has sent everything.
        assert_eq!(
            router.connect().send(post(body.len(), "")).send(&body).response().status(),
            413
        );
    }
    assert_eq!((worker.connections(), &router.worker(0)["failures"]), (3, &0.into()));
}

#[test]
fn an_upgrade_works_with_the_first_frames_in_the_same_writes_as_the_heads() {
    let worker = Mock::new(|mut peer| {
        let head = peer.head().unwrap();
        assert_eq!(
            (head.field("connection"), head.field("upgrade")),
            (Some("Upgrade"), Some("websocket"))
        );
        peer.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nfirst\n");
        while let Some(line) = peer.line() {
            peer.send(line);
        }
    });
    let router = Router::before(&worker.address, "worker_capacity = 1");
    let open = |_| {
        let mut client = router.connect();
        client.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\nearly\n");
        let head = client.head().unwrap();
        assert_eq!((head.status(), head.field("upgrade")), (101, Some("websocket")));
        assert_eq!(client.exactly(12).unwrap(), b"first\nearly\n");
        client
    };
    let clients: Vec<_> = (0..3).map(open).collect();
    assert_eq!(
        (&router.worker(0)["streams"], &router.worker(0)["in_flight"]),
        (&3.into(), &0.into())
    );
    for mut client in clients {
        assert_eq!(client.send("last\n").half_close().rest(), b"last\n");
    }
    router.await_worker(0, "streams", 0);
}

#[test]
fn events_are_not_held_back_and_silence_does_not_end_them() {
    let (gate, silence) = Gate::pair();
    let worker = unless_ignored(move |mut peer| {
        peer.send(EVENTS);
        silence.pass();
        peer.send("3\r\none\r\n").rest();
    });
    let config = "timeouts = { body = '50ms', idle = '50ms' }\n".to_owned() + &listener("http", "");
    let router =
        Router::start(&(config + &pool("timeouts.response = '500ms'", &[&worker.address])));
    let mut client = router.connect();
    assert_eq!(client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").head().unwrap().status(), 200);
    outlast_response_timeout(&router);
    gate.open();
    assert_eq!(client.chunk().unwrap(), b"one");

    drop(client);
    router.await_worker(0, "streams", 0);
}

#[test]
fn a_stream_that_breaks_or_stays_silent_too_long_is_visibly_cut_short() {
    let worker = Mock::new(|mut peer| {
        let stalls = peer.head().unwrap().start().contains("/stall");
        peer.send(EVENTS).send("3\r\none\r\n");
        if stalls {
            peer.rest();
        }
    });
    let router = Router::before(&worker.address, "timeouts.stream = '100ms'");
    for path in ["/break", "/stall"] {
        let whole =
            router.connect().send(format!("POST {path} HTTP/1.1\r\nHost: a\r\n\r\n")).message();
        assert!(whole.is_none_or(|response| response.status() == 502));
    }
    router.await_errors("worker_closed", 1);
    router.await_errors("stream_timeout", 1);
}

#[test]
fn a_slow_upload_of_a_small_body_holds_no_slot() {
    let worker = Mock::answering(|_| OK);
    let router = Router::before(&worker.address, "worker_capacity = 1");
    let chunked = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (head, body) in [(post(3, "").as_str(), "abc"), (chunked, "3\r\nabc\r\n0\r\n\r\n")] {
        let mut slow = router.connect();
        slow.send(head);
        for byte in body.bytes() {
            assert_eq!(router.get("b", "/").status(), 200);
            slow.send([byte]);
        }
        assert_eq!((slow.response().status(), worker.last().text()), (200, "abc"));
    }
}

#[test]
fn a_slow_reader_of_a_buffered_reply_holds_no_slot_and_is_cut_off_in_the_end() {
    // More than the kernel takes, so that the rest must wait in the router.
    const SIZE: usize = 12 << 20;
    let worker = Mock::answering(|_| {
        [format!("HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n").into(), noise(SIZE)].concat()
    });
    let config =
        "limits.body_buffer = '16MiB'\ntimeouts.body = '2s'\n".to_owned() + &listener("http", "");
    let router = Router::start(&(config + &pool("worker_capacity = 1", &[&worker.address])));
    let mut slow = router.connect();
    slow.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").head().unwrap();
    router.await_worker(0, "in_flight", 0);
    assert_eq!(
        router.metric("iris_errors_total"),
        0,
        "the slot was freed by the buffer, not the timeout"
    );
    router.await_errors("client_timeout", 1);
    assert!(slow.rest().len() < SIZE);
}

#[test]
fn a_client_that_half_closes_gets_its_answer() {
    let (gate, later) = Gate::pair();
    let worker = Mock::answering(move |_| {
        later.pass();
        OK
    });
    let router = Router::before(&worker.address, "");
    let mut client = router.connect();
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").half_close();
    router.await_worker(0, "in_flight", 1);
    gate.open();
    assert_eq!((client.response().text(), client.rest()), ("ok", vec![]));
}

#[test]
fn a_request_holds_its_slot_until_the_worker_answers_even_if_the_client_left() {
    for request in [post(0, ""), post(1 << 20, "") + "only the start"] {
        let (gate, busy) = Gate::pair();
        let worker = Mock::new(move |mut peer| {
            peer.head();
            busy.pass();
            peer.try_send(OK);
        });
        let router = Router::before(&worker.address, "buffering = 'off'");
        let mut client = router.connect();
        client.send(request);
        router.await_worker(0, "in_flight", 1);
        client.reset();
        router.await_errors("client_left", 1);
        assert_eq!(router.worker(0)["in_flight"], 1);
        gate.open();
        router.await_worker(0, "in_flight", 0);
    }
}

#[test]
fn a_stray_line_after_the_request_does_not_hide_that_the_client_left() {
    let worker = unless_ignored(|mut peer| drop(peer.send(EVENTS).rest()));
    let router = Router::before(&worker.address, "");
    let mut client = router.connect();
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n\r\n").head();
    client.reset();
    router.await_errors("client_left", 1);
}

#[test]
fn a_refusal_without_a_length_arrives_although_the_worker_resets() {
    let worker = Mock::new(|peer| {
        _ = Peer::over(peer.socket, |socket| Box::new(socket))
            .send("HTTP/1.0 413 No\r\n\r\ntoo large")
    });
    let router = Router::before(&worker.address, "");
    (0..10).for_each(|_| {
        assert_eq!(
            router.connect().send(post(1000, "")).send(noise(1000)).response().text(),
            "too large"
        )
    });
}
