//! HTTP/1 messages: what passes, in what form, and what is refused.

use crate::support::{Mock, OK, Router, noise};

fn ok_router() -> (Mock, Router) {
    let worker = Mock::answering(|_| OK);
    let router = Router::before(&worker.address, "");
    (worker, router)
}

#[test]
fn ambiguous_requests_get_400_and_a_close_and_never_reach_a_worker_whole() {
    let (worker, router) = ok_router();
    let chunked = "Transfer-Encoding: chunked\r\n\r\n";
    // Past the buffer, so that the worker already has the start of the request.
    let streamed = format!("{chunked}30000\r\n{}\r\n", "x".repeat(0x30000));
    for rest in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "Content-Length: 1, 2\r\n\r\nab",
        "Content-Length: +1\r\n\r\na",
        "Content-Length: 99999999999999999999\r\n\r\n",
        "Content-Length : 1\r\n\r\na",
        "Transfer-Encoding: identity\r\n\r\n",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "A: b\r\n folded\r\n\r\n",
        "A: b\rContent-Length: 1\r\n\r\na",
        "A: b\0\r\n\r\n",
        "Host: b\r\n\r\n",
        &format!("{chunked}zz\r\n\r\n"),
        &format!("{chunked}0x1\r\na\r\n0\r\n\r\n"),
        &format!("{chunked}10000000000000001\r\na\r\n0\r\n\r\n"),
        &format!("{chunked}1\na\r\n0\r\n\r\n"),
        &format!("{chunked}1\r\nab\r\n0\r\n\r\n"),
        &format!("{chunked}0\r\nA: b\n\r\n"),
        &format!("{streamed}zz\r\n0\r\n\r\n"),
    ] {
        let mut client = router.connect();
        client
            .send(format!("POST / HTTP/1.1\r\nHost: a\r\n{rest}GET / HTTP/1.1\r\nHost: a\r\n\r\n"));
        assert_eq!(client.response().refusal(), (400, "bad_request"), "{rest:.80?}");
        assert_eq!(client.rest(), b"");
    }
    router.await_worker(0, "in_flight", 0);
    assert!(worker.requests().is_empty());
}

#[test]
fn other_bad_requests_get_the_status_that_fits() {
    let (worker, router) = ok_router();
    for (request, status) in [
        ("\x16\x03\x01\x02\x00\x01", 400),
        ("GET / HTTP/1.1\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: a b\r\n\r\n", 400),
        ("GET a HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ("GET http://u@a/ HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (&format!("GET /{} HTTP/1.1\r\n", "a".repeat(70_000)), 414),
        ("GET / HTTP/1.1\r\nHost: a\r\nExpect: miracles\r\n\r\n", 417),
        (&format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n", "A: b\r\n".repeat(128)), 431),
        ("CONNECT a:443 HTTP/1.1\r\nHost: a\r\n\r\n", 501),
        ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked\r\n\r\n", 501),
        ("GET / HTTP/3.0\r\nHost: a\r\n\r\n", 505),
    ] {
        let response = router.connect().send(request).response();
        assert_eq!(
            (response.status(), response.field("connection")),
            (status, Some("close")),
            "{request:.60?}"
        );
    }
    assert_eq!(worker.connections(), 0);
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let worker =
        Mock::answering(|r| format!("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{}", r.text()));
    let router = Router::before(&worker.address, "");
    let post = |n| format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n{n}\r\n");
    let mut client = router.connect();
    client.send((0..9).map(post).collect::<String>());
    (0..9).for_each(|n| assert_eq!(client.response().text(), n.to_string()));
}

#[test]
fn a_small_chunked_body_gets_a_length_unless_it_has_trailers() {
    let (worker, router) = ok_router();
    let start = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1;x=y\r\na\r\n2\r\nbc\r\n0\r\n";
    router.connect().send(format!("{start}\r\n")).response();
    assert_eq!((worker.last().field("content-length"), worker.last().text()), (Some("3"), "abc"));
    router
        .connect()
        .send(format!("{start}sum: 1\r\nX-Forwarded-For: lie\r\nHost: b\r\n\r\n"))
        .response();
    assert_eq!((worker.last().trailers.as_str(), worker.last().text()), ("sum: 1\r\n", "abc"));
}

#[test]
fn large_bodies_pass_intact_both_ways() {
    let worker = Mock::answering(|request| {
        let head = format!(
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n",
            request.body.len()
        );
        [head.as_bytes(), &request.body, b"\r\n0\r\nsum: 1\r\n\r\n"].concat()
    });
    let router = Router::before(&worker.address, "");
    let body = noise(8 << 20);
    let mut client = router.connect();
    for _ in 0..2 {
        client.send(format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", body.len()));
        let response = client.send(&body).response();
        assert!(response.body == body && response.trailers == "sum: 1\r\n");
    }
}

#[test]
fn responses_without_a_body_leave_the_connection_in_step() {
    let worker = Mock::answering(|request| match request.start().split(' ').nth(1).unwrap() {
        "/head" => "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n",
        "/304" => "HTTP/1.1 304 Not Modified\r\nContent-Length: 7\r\n\r\n",
        "/204" => "HTTP/1.1 204 No Content\r\nTransfer-Encoding: chunked\r\n\r\n",
        _ => {
            "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
        }
    });
    let router = Router::before(&worker.address, "timeouts.idle = '1h'");
    let mut client = router.connect();
    for (request, length) in
        [("HEAD /head", Some("7")), ("GET /304", Some("7")), ("GET /204", None)]
    {
        let head = client.send(format!("{request} HTTP/1.1\r\nHost: a\r\n\r\n")).head().unwrap();
        assert_eq!((head.field("content-length"), head.field("transfer-encoding")), (length, None));
        assert!(head.field("date").is_some());
    }
    assert_eq!(client.get("a", "/").field("link"), Some("</a>"));
    // Each response that had no body ended its worker connection.
    assert_eq!((client.response().text(), worker.connections()), ("ok", 4));
}

#[test]
fn a_body_that_ends_with_the_connection_is_framed_for_each_client() {
    let worker = Mock::new(|mut peer| {
        peer.head();
        peer.send("HTTP/1.0 200 OK\r\n\r\nall of it");
    });
    let router = Router::before(&worker.address, "");
    let mut client = router.connect();
    (0..2).for_each(|_| assert_eq!(client.get("a", "/").text(), "all of it"));
    let head = client.send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").head().unwrap();
    assert_eq!((head.field("connection"), head.field("transfer-encoding")), (Some("close"), None));
    assert_eq!(client.rest(), b"all of it");
}

#[test]
fn http_1_0_keeps_its_connection_only_if_it_asks() {
    let (_worker, router) = ok_router();
    let mut client = router.connect();
    let kept = client.send("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n").response();
    assert_eq!(kept.field("connection"), Some("keep-alive"));
    assert_eq!(client.send("GET / HTTP/1.0\r\n\r\n").response().text(), "ok");
    assert_eq!(client.rest(), b"");
}

#[test]
fn a_bad_response_gives_502() {
    for answer in [
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n",
        "SSH-2.0-OpenSSH\r\n",
    ] {
        let worker = Mock::answering(move |_| answer);
        assert_eq!(
            Router::before(&worker.address, "").get("a", "/").refusal(),
            (502, "bad_response"),
            "{answer}"
        );
    }
}

#[test]
fn bytes_after_a_response_never_reach_the_next_tenant() {
    let worker =
        Mock::answering(|_| format!("{OK}HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"));
    let router = Router::before(&worker.address, "timeouts.idle = '1h'");
    let mut client = router.connect();
    assert_eq!([client.get("a", "/").text(), client.get("b", "/").text()], ["ok", "ok"]);
}

#[test]
fn a_20_kb_cookie_passes_both_ways_and_one_over_the_limit_gets_431() {
    let worker = Mock::answering(|request| {
        format!("HTTP/1.1 204 OK\r\nSet-Cookie: {}\r\n\r\n", request.field("cookie").unwrap())
    });
    let router = Router::before(&worker.address, "");
    let send = |cookie: &str| {
        router
            .connect()
            .send(format!("GET / HTTP/1.1\r\nHost: a\r\nCookie: {cookie}\r\n\r\n"))
            .response()
    };
    let cookie = "c".repeat(20_000);
    assert_eq!(send(&cookie).field("set-cookie"), Some(cookie.as_str()));
    assert_eq!(send(&cookie.repeat(4)).refusal(), (431, "head_too_large"));
}

#[test]
fn a_body_that_the_worker_did_not_read_never_answers_another_tenant() {
    // It takes what follows a head for the next request, and answers that once there is more.
    let worker = Mock::new(|mut peer| {
        while let Some(head) = peer.head() {
            let path = head.start().split(' ').nth(1).unwrap();
            if path == "/inner" {
                peer.head();
            }
            peer.try_send(format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{path}",
                path.len()
            ));
        }
    });
    let router = Router::before(&worker.address, "timeouts.idle = '1h'");
    let mut client = router.connect();
    let inner = "GET /inner HTTP/1.1\r\n\r\n";
    for method in ["GET", "POST"] {
        client
            .send(format!(
                "{method} /a HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{inner}",
                inner.len()
            ))
            .response();
        assert_eq!(client.get("b", "/b").text(), "/b");
    }
}
