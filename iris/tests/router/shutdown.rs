use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::h2::{Client, block_on, read};
use crate::support::{Gate, Mock, OK, Router, listener, noise, pool, wait_until};

fn held_back(settings: &str) -> (Gate, Mock, Router) {
    let (gate, busy) = Gate::pair();
    let worker = Mock::answering(move |_| {
        busy.pass();
        OK
    });
    let listener = listener("http", "").replace("127.0.0.1:0", &crate::support::unused_address());
    let router = Router::start(&format!("{settings}\n{listener}{}", pool("", &[&worker.address])));
    (gate, worker, router)
}

#[test]
fn sigterm_stops_accepting_and_finishes_what_is_in_flight() {
    let (gate, worker, mut router) = held_back("timeouts = { drain = '1h', head = '1h' }");
    let mut idle = router.connect();
    let mut busy = router.connect();
    busy.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    block_on(async {
        let mut http2 = Client::connect(router.address(0)).await;
        let (stream, _) =
            http2.0.send_request(http::Request::get("http://a/").body(()).unwrap(), true).unwrap();
        while worker.requests().len() < 2 {
            tokio::task::yield_now().await;
        }
        router.signal(Signal::TERM);
        wait_until("the port is closed", || TcpStream::connect(router.address(0)).is_err());
        assert_eq!(["/live", "/ready"].map(|path| router.admin("GET", path).status()), [200, 503]);
        assert_eq!(idle.rest(), b"");
        gate.open();
        assert_eq!(read(stream.await.unwrap().body_mut()).await, b"ok");
    });
    let response = busy.response();
    assert_eq!((response.text(), response.field("connection")), ("ok", Some("close")));
    assert!(router.exit_status().success());
}

#[test]
fn draining_ends_at_the_deadline_or_a_second_signal() {
    for (drain, signals) in
        [("100ms", &[Signal::TERM][..]), ("1h", &[Signal::HUP, Signal::TERM, Signal::INT])]
    {
        let (gate, worker, mut router) = held_back(&format!("timeouts.drain = '{drain}'"));
        let mut stuck = router.connect();
        stuck.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
        worker.await_requests(1);
        signals.iter().for_each(|&signal| router.signal(signal));
        assert!(router.exit_status().success());
        assert_eq!(stuck.rest(), b"");
        gate.open();
    }
}

#[test]
fn a_download_and_a_head_that_are_under_way_are_finished() {
    const SIZE: usize = 3 << 20;
    let worker = Mock::answering(|_| {
        [format!("HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n").into(), noise(SIZE)].concat()
    });
    let mut router = Router::before(&worker.address, "");
    let mut idle = router.connect();
    let mut slow = router.connect();
    let mut http2 = router.connect();
    slow.send("GET / HTTP/1.1\r\n");
    let window_update = b"\0\0\x04\x08\0\0\0\0\0\x01\0\0\0";
    http2
        .send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x04\x01\0\0\0")
        .send(window_update);
    http2.send(b"\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a");
    worker.await_requests(1);

    router.signal(Signal::TERM);
    assert_eq!(idle.rest(), b"");
    assert_eq!(slow.send("Host: a\r\n\r\n").response().body.len(), SIZE);
    assert!(http2.send(window_update).rest().len() > SIZE);
    drop((slow, http2));
    assert!(router.exit_status().success());
}
