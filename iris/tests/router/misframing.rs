//! Workers that break HTTP's framing hurt only the tenant whose request made them.

use std::io::BufRead as _;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use crate::support::{Mock, Peer, Router, listener, pool};

const CLIENTS: u64 = 8;
const REQUESTS: u64 = 100_000;
const TENANTS: u64 = 12;

/// Late bytes wait this long for the next request.
const LATEST: Duration = Duration::from_millis(20);

/// Only the requests of this many tenants make workers misframe.
const PROVOKERS: u64 = 6;

/// Bytes that the worker sends at once, and bytes that it sends when the next request arrives. Those
/// are the latest that bytes can be, so no look at an idle connection finds them.
fn misframe(fault: &str, mark: &str) -> (String, String) {
    let head =
        |status: u16, fields: &str| format!("HTTP/1.1 {status} X\r\nMark: {mark}\r\n{fields}\r\n");
    let sized = |status, size: usize| head(status, &format!("Content-Length: {size}\r\n"));
    let whole = sized(200, mark.len()) + mark;
    let chunked = head(200, "Transfer-Encoding: chunked\r\n");
    match fault {
        "body-after-head" => (sized(200, whole.len()), whole),
        "body-after-204" => (head(204, ""), whole),
        "sized-body-after-204" => (sized(204, whole.len()), whole),
        "body-after-304" => (head(304, ""), whole),
        "sized-body-after-304" => (sized(304, whole.len()) + &whole, String::new()),
        "length-too-short" => (sized(200, 0) + mark, String::new()),
        "length-too-short-late" => (sized(200, 0), whole),
        "length-too-long" => (sized(200, mark.len() + 9) + mark, String::new()),
        "late-garbage" => (whole, mark.to_owned()),
        "late-half-head" => (whole, format!("HTTP/1.1 200 X\r\nLeft: {mark}\r\nRest: ")),
        "late-interim" => (whole, head(103, "")),
        "doubled" => (whole.repeat(2), String::new()),
        "doubled-late" => (whole.clone(), whole),
        "early-last-chunk" => (chunked + "0\r\n\r\n", whole),
        "two-lengths" => (head(200, "Content-Length: 0\r\nContent-Length: 9\r\n"), whole),
        "length-and-chunks" => {
            (head(200, "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n"), whole)
        }
        _ => (whole, String::new()),
    }
}

const FAULTS: [&str; 19] = [
    "unread-body",
    "unread-chunks",
    "unread-request",
    "body-after-head",
    "body-after-204",
    "sized-body-after-204",
    "body-after-304",
    "sized-body-after-304",
    "length-too-short",
    "length-too-short-late",
    "length-too-long",
    "late-garbage",
    "late-half-head",
    "late-interim",
    "doubled",
    "doubled-late",
    "early-last-chunk",
    "two-lengths",
    "length-and-chunks",
];

/// The path names the fault, and the query is the mark that the answer carries.
fn serve(mut peer: Peer) {
    let mut late = String::new();
    loop {
        if !late.is_empty() && !is_next_request_soon(&mut peer) {
            peer.try_send(std::mem::take(&mut late));
        }
        let Some(request) = peer.head() else { return };
        let target =
            request.head.strip_prefix(['G', 'P', 'H']).and_then(|head| head.split(' ').nth(1));
        let Some((fault, mark)) =
            target.and_then(|target| target.strip_prefix('/')?.split_once('?'))
        else {
            // Like many servers, it quotes what it cannot parse.
            let quoted = request.head;
            peer.try_send(format!(
                "HTTP/1.1 400 X\r\nContent-Length: {}\r\n\r\n{quoted}",
                quoted.len()
            ));
            continue;
        };
        if !fault.starts_with("unread") && peer.body(request.clone()).is_none() {
            return;
        }
        let (now, later) = misframe(fault, mark);
        peer.try_send(std::mem::replace(&mut late, later) + &now);
        if fault == "length-too-long" {
            return;
        }
    }
}

fn is_next_request_soon(peer: &mut Peer) -> bool {
    peer.socket.set_read_timeout(Some(LATEST)).unwrap();
    let has_come = peer.io.fill_buf().is_ok();
    peer.socket.set_read_timeout(None).unwrap();
    has_come
}

fn request(fault: &str, tenant: u64, mark: &str) -> String {
    let sized = |body: &str| format!("Content-Length: {}\r\n\r\n{body}", body.len());
    let (method, rest) = match fault {
        "body-after-head" | "head" => ("HEAD", "\r\n".to_owned()),
        "unread-body" | "post" => ("POST", sized(mark)),
        "unread-request" => ("POST", sized(&format!("GET /?{mark} HTTP/1.1\r\nRest: "))),
        "unread-chunks" => (
            "POST",
            format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{mark}\r\n0\r\n\r\n", mark.len()),
        ),
        _ => ("GET", "\r\n".to_owned()),
    };
    format!("{method} /{fault}?{mark} HTTP/1.1\r\nHost: t{tenant}.test\r\n{rest}")
}

/// Returns how many answers were spoilt, all of them the provokers' own.
fn play(router: &Router, seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let address = router.address(0);
    let mut client = Peer::connect(address);
    let mut spoilt = 0;
    for number in 0..REQUESTS / CLIENTS {
        let tenant = rng.u64(..TENANTS);
        let kinds: &[&str] = match tenant < PROVOKERS && rng.u8(..4) == 0 {
            true => &FAULTS,
            false => &["get", "get", "get", "get", "get", "get", "post", "head"],
        };
        let kind = *rng.choice(kinds).unwrap();
        let mark = format!("~{tenant}~{seed}.{number}");
        let request = request(kind, tenant, &mark);
        client.send(&request);

        let mut seen = String::new();
        let heads = std::iter::from_fn(|| client.head()).inspect(|head| seen += &head.head);
        let head = { heads }.find(|head| head.status() >= 200);
        let response =
            head.and_then(|head| match request.starts_with("HEAD") || head.status() == 304 {
                true => Some(head),
                false => client.body(head),
            });
        seen += response.as_ref().map_or("", |response| response.text());

        let mut owners = seen.split('~').skip(1).step_by(2);
        assert!(owners.all(|owner| owner == tenant.to_string()), "{request} got {seen}");
        let is_sound = response
            .as_ref()
            .is_some_and(|response| response.status() == 200 && response.fields("mark") == [&mark]);
        assert!(is_sound || tenant < PROVOKERS, "{request} got {seen}");
        spoilt += usize::from(!is_sound);
        if response.is_none_or(|response| response.field("connection") == Some("close")) {
            client = Peer::connect(address);
        }
    }
    spoilt
}

#[test]
fn nobody_sees_another_tenants_bytes_or_fails_because_of_them() {
    let workers = [(); 2].map(|()| Mock::new(serve));
    let addresses = workers.each_ref().map(|worker| worker.address.as_str());
    // Half a head and a 204 make a response without an end.
    let pool = pool("timeouts.stream = '100ms'", &addresses);
    let router = Router::start(&(listener("http", "") + &pool));

    let spoilt: usize = thread::scope(|scope| {
        let router = &router;
        let clients: Vec<_> =
            (0..CLIENTS).map(|seed| scope.spawn(move || play(router, seed))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    });
    assert!(spoilt > 1000, "the workers misframed only {spoilt} times");
    let connections: usize = workers.iter().map(Mock::connections).sum();
    assert!(connections < REQUESTS as usize / 2, "connections were hardly reused");
}
