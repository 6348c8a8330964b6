//! Who gets which pooled connection to a worker, and how many are kept.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::support::{Message, Mock, Peer, Router, Setup, listener, pool, wait_until};

/// Pooled connections outlast the test, and no probe comes between.
const PATIENT: &str = "timeouts.idle = '10m'\nhealth.interval = '10m'\n";

/// Answers each request with the number of its connection.
struct Numbering {
    mock: Mock,
    open: Arc<Mutex<BTreeSet<usize>>>,
}

impl Numbering {
    fn start() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let open = Arc::<Mutex<BTreeSet<usize>>>::default();
        let noted = open.clone();
        let mock = Mock::new(move |mut peer| {
            let number = NEXT.fetch_add(1, SeqCst);
            noted.lock().unwrap().insert(number);
            while let Some(request) = peer.message() {
                let (status, more) = match request.start().split(' ').nth(1).unwrap() {
                    "/204" => (204, "Content-Length: 5"),
                    "/304" => (304, "Transfer-Encoding: chunked"),
                    _ => (200, "Content-Length: 0"),
                };
                peer.try_send(format!("HTTP/1.1 {status} X\r\nLink: {number}\r\n{more}\r\n\r\n"));
            }
            noted.lock().unwrap().remove(&number);
        });
        Self { mock, open }
    }

    #[track_caller]
    fn await_open(&self, expected: &[usize]) {
        wait_until("the right connections are open", || {
            self.open.lock().unwrap().iter().eq(expected)
        });
    }
}

/// Each thread has its own pool, so most rules show only with one.
fn on_one_thread(listener_keys: &str, pool_keys: &str, workers: &[&str]) -> Router {
    let setup = Setup::new(
        &(listener("http", listener_keys) + &pool(&format!("{PATIENT}{pool_keys}"), workers)),
    );
    let config = std::fs::read_to_string(setup.path("iris.toml")).unwrap();
    setup.file("iris.toml", config.replace("threads = 2", "threads = 1")).start()
}

fn connection_of(response: &Message) -> usize {
    response.field("link").unwrap().parse().unwrap()
}

fn send(client: &mut Peer, start: &str, host: &str, rest: &str) -> usize {
    connection_of(
        &client.send(format!("{start} HTTP/1.1\r\nHost: {host}\r\n{rest}")).head().unwrap(),
    )
}

fn get(client: &mut Peer, host: &str) -> usize {
    send(client, "GET /", host, "\r\n")
}

fn post(client: &mut Peer, host: &str) -> usize {
    send(client, "POST /", host, "Content-Length: 4\r\n\r\ncard")
}

fn log_in(client: &mut Peer, field: &str) -> usize {
    send(client, "GET /", "a.test", &format!("{field}\r\n\r\n"))
}

#[test]
fn a_connection_serves_every_client_of_its_tenant_and_no_other_tenant() {
    let worker = Numbering::start();
    let router = on_one_thread("", "", &[&worker.mock.address]);
    let mut client = router.connect();

    let connection_ids = [get(&mut client, "a.test"), get(&mut client, "b.test")];
    assert_ne!(connection_ids[0], connection_ids[1]);
    assert_eq!(["a.test", "b.test"].map(|host| get(&mut router.connect(), host)), connection_ids);
}

#[test]
fn after_a_body_a_connection_is_its_clients_alone_and_closes_with_it() {
    let worker = Numbering::start();
    let router = on_one_thread("", "", &[&worker.mock.address]);
    let mut client = router.connect();

    let private = post(&mut client, "a.test");
    assert_eq!(get(&mut client, "a.test"), private);
    let shared = get(&mut router.connect(), "a.test");
    assert_ne!(shared, private, "a request without a body does not free it");
    assert_eq!(post(&mut client, "a.test"), private);
    let other_tenants = get(&mut client, "b.test");

    drop(client);
    worker.await_open(&[shared, other_tenants]);
}

#[test]
fn a_proxys_connection_carries_many_users_so_it_gets_no_connection_that_carried_a_body() {
    let worker = Numbering::start();
    let router = on_one_thread("trusted_proxies = ['127.0.0.0/8']", "", &[&worker.mock.address]);
    let mut proxy = router.connect();
    assert_ne!(post(&mut proxy, "a.test"), get(&mut proxy, "a.test"));
}

#[test]
fn a_login_keeps_its_connection_to_its_client_even_where_connections_are_shared() {
    let workers = [(); 4].map(|()| Numbering::start());
    let addresses = workers.each_ref().map(|worker| worker.mock.address.as_str());
    for reuse in ["tenant", "any"] {
        let router = on_one_thread("", &format!("connection_reuse = '{reuse}'"), &addresses);
        for field in
            ["Authorization: NTLM x", "authorization: negotiate x", "Proxy-Authorization: NTLM"]
        {
            let mut client = router.connect();
            let session = log_in(&mut client, field);
            for _ in 0..20 {
                assert_ne!(get(&mut router.connect(), "a.test"), session, "{field}");
                assert_eq!(get(&mut client, "a.test"), session, "{field}");
            }
        }
        let bearer = log_in(&mut router.connect(), "Authorization: Bearer x");
        assert!((0..50).any(|_| get(&mut router.connect(), "a.test") == bearer));
    }
}

#[test]
fn with_reuse_by_any_tenants_and_bodies_share_a_connection() {
    let worker = Numbering::start();
    let router = on_one_thread("", "connection_reuse = 'any'", &[&worker.mock.address]);
    assert_eq!(post(&mut router.connect(), "a.test"), get(&mut router.connect(), "b.test"));
}

#[test]
fn nothing_is_reused_after_a_response_whose_body_may_yet_come() {
    let worker = Numbering::start();
    let router = on_one_thread("", "connection_reuse = 'any'", &[&worker.mock.address]);
    let mut client = router.connect();
    for start in ["HEAD /", "GET /204", "GET /304"] {
        assert_ne!(
            send(&mut client, start, "a.test", "\r\n"),
            get(&mut client, "a.test"),
            "{start}"
        );
    }
}

#[test]
fn a_quiet_tenant_goes_where_it_has_a_connection() {
    let workers = [(); 4].map(|()| Numbering::start());
    let router =
        on_one_thread("", "", &workers.each_ref().map(|worker| worker.mock.address.as_str()));
    let connection_ids: BTreeSet<_> =
        (0..50).map(|_| get(&mut router.connect(), "a.test")).collect();
    assert_eq!(connection_ids.len(), 1);
}

#[test]
fn a_tenant_is_not_kept_to_a_worker_that_fails_it() {
    let failing = Mock::answering(|_| "HTTP/1.1 500 X\r\nContent-Length: 0\r\n\r\n");
    let sound = Numbering::start();
    let router = on_one_thread("", "", &[&failing.address, &sound.mock.address]);
    for tenant in 0..20 {
        let statuses: Vec<_> =
            (0..30).map(|_| router.get(&format!("t{tenant}"), "/").status()).collect();
        assert_eq!(statuses.last(), Some(&200));
    }
}

#[test]
fn idle_connections_are_capped_and_the_oldest_go_first() {
    for (keys, cap) in [("worker_capacity = 3", 3), ("", 128)] {
        let worker = Numbering::start();
        let router = on_one_thread("", keys, &[&worker.mock.address]);
        let mut client = router.connect();
        let connection_ids: Vec<_> =
            (0..cap + 5).map(|n| get(&mut client, &format!("t{n}.test"))).collect();
        worker.await_open(&connection_ids[5..]);
    }
}

#[test]
fn a_worker_that_serves_one_connection_at_a_time_is_not_held_by_any_threads_idle_one() {
    let turn = Mutex::new(());
    let worker = Mock::new(move |mut peer| {
        let _only_connection = turn.lock().unwrap();
        while peer.message().is_some() && peer.try_send(crate::support::OK) {}
    });
    let router = Router::before(
        &worker.address,
        &format!("{PATIENT}worker_capacity = 1\ntimeouts.response = '10s'"),
    );
    for number in 0..100 {
        assert_eq!(router.get(&format!("t{}.test", number % 3), "/").status(), 200);
    }
}

#[test]
fn only_a_hundred_connections_a_second_close_gracefully_and_so_hold_a_local_port() {
    let worker = Numbering::start();
    let router = on_one_thread("", "worker_capacity = 1", &[&worker.mock.address]);
    let port: u16 = worker.mock.address.rsplit(':').next().unwrap().parse().unwrap();
    let sockets_to_worker = || {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let remotes = table.lines().filter_map(|line| line.split_whitespace().nth(2));
        remotes.filter(|remote| *remote == format!("0100007F:{port:04X}")).count()
    };

    let began = Instant::now();
    let mut client = router.connect();
    for number in 0..2000 {
        get(&mut client, &format!("t{number}.test"));
        post(&mut client, &format!("u{number}.test"));
    }
    let held = sockets_to_worker() as f64;
    assert!((100.0..110.0 + 100.0 * began.elapsed().as_secs_f64()).contains(&held), "{held}");
}
