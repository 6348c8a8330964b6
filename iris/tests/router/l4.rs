//! Listeners that relay bytes.

use std::io::{Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::thread;

use crate::support::{
    Gate, Mock, Peer, Router, Sample, listener, noise, pool, tls_client, unused_address,
};

fn echo() -> Mock {
    Mock::new(|mut peer| _ = std::io::copy(&mut peer.io, &mut peer.socket))
}

fn before(worker: &Mock, protocol: &str, listener_keys: &str, pool_keys: &str) -> Router {
    Router::start(&(listener(protocol, listener_keys) + &pool(pool_keys, &[&worker.address])))
}

/// A real hello with a post-quantum key share.
fn hello(name: &str) -> Vec<u8> {
    let padding = ["p".repeat(160), "q".repeat(160)];
    let config = tls_client(&[&padding[0], &padding[1]]);
    let mut bytes = Vec::new();
    rustls::ClientConnection::new(config, name.to_owned().try_into().unwrap())
        .unwrap()
        .write_tls(&mut bytes)
        .unwrap();
    bytes
}

#[test]
fn a_large_hello_cut_anywhere_finds_its_tenant_and_is_forwarded_as_it_came() {
    let worker = echo();
    let hello = hello("A.Test");
    assert!(hello.len() > 1750, "{}", hello.len());
    let router = before(&worker, "tls-passthrough", "[tenants.acme]\nhosts = ['a.test']", "");
    let cuts: Vec<_> =
        (1..12).chain((12..hello.len()).step_by(37)).chain([hello.len() - 1]).collect();
    let mut clients: Vec<_> = cuts.iter().map(|_| router.connect()).collect();
    clients.iter_mut().zip(&cuts).for_each(|(client, &cut)| _ = client.send(&hello[..cut]));
    // The pause: whole connections pass through each thread meanwhile.
    (0..10).for_each(|_| assert_eq!(router.connect().send(&hello).half_close().rest(), hello));
    for (mut client, cut) in clients.into_iter().zip(&cuts) {
        assert_eq!(client.send(&hello[*cut..]).half_close().rest(), hello);
    }
    assert_eq!(router.metric("iris_relays_total"), cuts.len() as u64 + 10);
}

#[test]
fn passthrough_refuses_unknown_names_other_protocols_and_oversized_hellos() {
    let worker = echo();
    let router = before(&worker, "tls-passthrough", "[tenancy]", "");
    assert_eq!(router.connect().send(hello("b.test")).rest(), [21, 3, 3, 0, 2, 2, 112]);
    assert_eq!(router.connect().send("SSH-2.0\r\n").rest(), b"");
    assert_eq!(router.connect().send([22, 3, 1, 0, 4, 1, 1, 0, 0]).rest(), b"");
    router.await_errors("bad_hello", 2);
    assert_eq!(worker.connections(), 0);
}

#[test]
fn bulk_passes_intact_both_ways_at_once() {
    let worker = echo();
    let sent = noise(32 << 20);
    let router = before(&worker, "tcp", "", "");
    let mut client = router.connect();
    let mut writer = Peer::over(client.socket.try_clone().unwrap(), |socket| Box::new(socket));
    thread::scope(|scope| {
        scope.spawn(|| _ = writer.send(&sent).half_close());
        assert!(client.rest() == sent);
    });
    assert_eq!(router.api("/v1/tenants")["tenants"][0]["name"], "127.0.0.1");
}

#[test]
fn a_half_close_is_passed_on_and_the_later_answer_arrives() {
    let (gate, later) = Gate::pair();
    let (saw_fin, has_seen_fin) = Gate::pair();
    let worker = Mock::new(move |mut peer| {
        let question = peer.rest();
        saw_fin.open();
        later.pass();
        peer.send(question);
    });
    let router = before(&worker, "tcp", "", "");
    let mut client = router.connect();
    client.send("question").half_close();
    has_seen_fin.pass();
    gate.open();
    assert_eq!(client.rest(), b"question");
}

#[test]
fn a_workers_reset_reaches_the_client_as_a_reset() {
    // Closing with input unread resets.
    let worker = Mock::new(drop);
    let router = before(&worker, "tcp", "", "");
    let error = router.connect().send("x").io.read(&mut [0]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
}

#[test]
fn a_silent_relay_times_out() {
    let worker = echo();
    let router = before(&worker, "tcp", "", "timeouts.stream = '50ms'");
    assert_eq!(router.connect().rest(), b"");
    router.await_errors("stream_timeout", 1);
}

#[test]
fn a_connection_moves_on_from_a_dead_worker() {
    let mut dead = Sample::at(&unused_address(), &[]);
    let live = echo();
    let router = Router::start(
        &(listener("tcp", "") + &pool("health.interval = '1h'", &[&dead.address, &live.address])),
    );
    dead.kill();
    (0..40).for_each(|_| assert_eq!(router.connect().send("x").half_close().rest(), b"x"));
    assert_eq!(router.worker(0)["state"], "down");
}

#[test]
fn the_server_name_travels_in_a_proxy_header_to_a_tcp_listener() {
    let worker = echo();
    let inner =
        before(&worker, "tcp", "proxy_protocol = true\n[tenants.acme]\nhosts = ['a.x.test']", "");
    let outer = Router::start(
        &(listener("tls", "") + &pool("proxy_protocol = 'v2'", &[&inner.address(0).to_string()])),
    );
    let mut client = Peer::connect_tls(outer.address(0), "a.x.test", tls_client(&[]));
    assert_eq!(client.send("plain\n").line().unwrap(), "plain\n");
    assert_eq!(inner.api("/v1/tenants/acme")["in_flight"], 1);
}

#[test]
fn a_clients_reset_reaches_the_worker_as_a_reset() {
    let (was_reset, has_been_reset) = Gate::pair();
    let worker = Mock::new(move |mut peer| {
        peer.send("ready\n");
        if peer
            .io
            .read_to_end(&mut Vec::new())
            .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
        {
            was_reset.open();
        }
    });
    let router = before(&worker, "tcp", "", "");
    let mut client = router.connect();
    client.send("half").line();
    client.reset();
    has_been_reset.pass();
}

#[test]
fn a_worker_may_speak_first() {
    let worker = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = worker.local_addr().unwrap().to_string();
    let greet = |mut socket: TcpStream| _ = socket.write_all(b"220 ready\r\n");
    thread::spawn(move || worker.incoming().flatten().for_each(greet));
    let router = Router::start(&(listener("tcp", "") + &pool("", &[&address])));
    assert_eq!(router.connect().rest(), b"220 ready\r\n");
}
