//! Large bodies, which are spliced: they must stay whole, and end exactly where their length says.

use crate::support::{Mock, OK, Router, listener, noise, pool};

/// Around the sizes at which the router reads, buffers and splices.
const SIZES: [usize; 6] = [16_384, 33_000, 65_537, 100_000, 262_145, 3_000_000];

fn message(start: &str, length: usize, body: &[u8]) -> Vec<u8> {
    [format!("{start}\r\nContent-Length: {length}\r\n\r\n").as_bytes(), body].concat()
}

fn post(length: usize, body: &[u8]) -> Vec<u8> {
    message("POST / HTTP/1.1\r\nHost: a", length, body)
}

#[test]
fn bodies_arrive_whole_and_leave_the_next_request_alone() {
    let worker =
        Mock::answering(|request| message("HTTP/1.1 200 OK", request.body.len(), &request.body));
    let router = Router::before(&worker.address, "");
    let mut client = router.connect();
    for body in SIZES.map(noise) {
        client.send([post(body.len(), &body), post(4, b"next")].concat());
        assert!(client.response().body == body, "{} bytes", body.len());
        assert_eq!(client.response().text(), "next");
    }
}

#[test]
fn what_a_worker_sends_beyond_its_length_reaches_nobody() {
    let worker = Mock::new(|mut peer| {
        peer.head();
        peer.try_send(message("HTTP/1.1 200 OK", 1_000_000, &noise(1_100_000)));
        peer.rest();
    });
    let router = Router::before(&worker.address, "");
    let mut client = router.connect();
    for _ in 0..2 {
        let response = client.get("a", "/");
        assert_eq!((response.status(), response.body.len()), (200, 1_000_000));
    }
}

#[test]
fn a_response_that_is_cut_short_does_not_pass_for_a_whole_one() {
    let worker = Mock::new(|mut peer| {
        peer.head();
        peer.send(message("HTTP/1.1 200 OK", 1_000_000, &noise(900_000)));
    });
    let router = Router::before(&worker.address, "");
    assert!(router.connect().send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").message().is_none());
    router.await_errors("worker_closed", 1);
}

#[test]
fn a_worker_never_gets_the_whole_of_an_upload_that_is_cut_short() {
    let worker = Mock::answering(|_| OK);
    let router = Router::start(&(listener("http", "") + &pool("", &[&worker.address])));
    router.connect().send(post(1_000_000, &noise(900_000))).half_close().rest();
    router.await_errors("client_left", 1);
    assert!(worker.requests().is_empty());
}
