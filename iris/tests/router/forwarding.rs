//! Who the tenant is, and what workers are told about a request.

use crate::support::{Message, Mock, OK, Peer, Router, listener, pool};

const CLAIMS: &str = "X-Forwarded-For: 198.51.100.1\r\nX-Forwarded-For: 198.51.100.2\r\n\
    X-Forwarded-Proto: https\r\nX-Forwarded-Host: front.test\r\nX-Forwarded-Port: 1\r\n\
    X_Forwarded_For: sly\r\nForwarded: for=x\r\nX-Real-IP: x\r\nX-Request-Id: given\r\n\
    X-Iris-Tenant: forged\r\nX-Tenant-Id: Named\r\nX_Tenant_Id: sly\r\nProxy: x\r\n";

fn start(listener_keys: &str, more: &str) -> (Mock, Router) {
    let worker = Mock::answering(|_| OK);
    let router =
        Router::start(&(listener("http", listener_keys) + more + &pool("", &[&worker.address])));
    (worker, router)
}

fn forwarded(worker: &Mock, router: &Router, request: &str) -> Message {
    assert_eq!(router.connect().send(request).response().refusal(), (200, ""));
    worker.last()
}

#[test]
fn all_spellings_of_a_host_are_one_tenant_and_host_is_forwarded_as_received() {
    let (worker, router) = start("", "[tenants.acme]\nhosts = ['A.test.', '[0::1]:80']\n");
    for host in ["a.test", "A.Test", "a.test.", "a.test:8080", "[::1]:8080"] {
        let seen = forwarded(&worker, &router, &format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"));
        assert_eq!((seen.field("x-iris-tenant"), seen.field("host")), (Some("acme"), Some(host)));
    }
    let refused = router.get("b.test", "/");
    assert_eq!(refused.status(), 421);
    assert_eq!(
        refused.field("proxy-status"),
        Some("iris; error=destination_not_found; details=\"unknown_host\"")
    );
}

#[test]
fn unknown_hosts_are_shared_or_each_a_tenant() {
    for (policy, tenant) in [("shared", "_shared"), ("by-host", "b.test")] {
        let (worker, router) = start("", &format!("[tenancy]\nunknown = '{policy}'\n"));
        router.get("B.test", "/");
        assert_eq!(worker.last().field("x-iris-tenant"), Some(tenant));
    }
}

#[test]
fn a_tenant_may_have_its_own_pool_and_shard_size() {
    let special = Mock::answering(|_| OK);
    let more = format!(
        "[tenancy]\nunknown = 'by-host'\n[tenants.big]\nhosts = ['*.big.test']\npool = 'vip'\nshard_size = 1\n\
         [pools.vip.layers]\nl = ['{}', '{}']\n",
        special.address,
        special.address.replace("127.0.0.1", "localhost")
    );
    let (usual, router) = start("pool = 'web'", &more);
    router.get("www.big.test", "/");
    router.get("small.test", "/");
    assert_eq!(
        [special.last(), usual.last()].map(|r| r.field("x-iris-tenant").unwrap().to_owned()),
        ["big", "small.test"]
    );
    assert_eq!(router.api("/v1/tenants/big")["layers"]["l"].as_array().unwrap().len(), 1);
}

#[test]
fn a_strangers_claims_about_the_origin_are_dropped() {
    let tenancy = "[tenancy]\nheader = 'X-Tenant-Id'\nunknown = 'by-host'\n";
    let (worker, router) = start("trusted_proxies = ['10.0.0.0/8']", tenancy);
    let seen =
        forwarded(&worker, &router, &format!("GET / HTTP/1.1\r\nHost: a.test\r\n{CLAIMS}\r\n"));
    let id = seen.field("x-request-id").unwrap();
    assert_eq!(id.len(), 32);
    assert_eq!(
        seen.head,
        format!(
            "GET / HTTP/1.1\r\nHost: a.test\r\nX-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Proto: http\r\n\
             X-Forwarded-Host: a.test\r\nX-Request-Id: {id}\r\nX-Iris-Tenant: a.test\r\nVia: 1.1 iris\r\n"
        )
    );
    router.get("a.test", "/");
    assert_ne!(worker.last().field("x-request-id"), Some(id));
}

#[test]
fn a_trusted_proxy_is_believed_and_may_name_the_tenant() {
    let (worker, router) =
        start("trusted_proxies = ['127.0.0.0/8']", "[tenancy]\nheader = 'X-Tenant-Id'\n");
    let seen =
        forwarded(&worker, &router, &format!("GET / HTTP/1.1\r\nHost: a.test\r\n{CLAIMS}\r\n"));
    for (name, value) in [
        ("x-forwarded-for", Some("198.51.100.1, 198.51.100.2, 127.0.0.1")),
        ("x-forwarded-proto", Some("https")),
        ("x-forwarded-host", Some("front.test")),
        ("forwarded", Some("for=x")),
        ("x-request-id", Some("given")),
        ("x-iris-tenant", Some("named")),
        ("x_forwarded_for", None),
        ("x_tenant_id", None),
    ] {
        assert_eq!(seen.field(name), value, "{name}");
    }
    for fields in ["X-Tenant-Id: a\r\nX-Tenant-Id: b", "X-Tenant-Id: a b", "X-Tenant-Id:"] {
        let response = router
            .connect()
            .send(format!("GET / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n"))
            .response();
        assert_eq!(response.status(), 400, "{fields}");
    }
}

#[test]
fn hop_by_hop_fields_stop_at_the_router_in_both_directions() {
    let worker = Mock::answering(
        |_| "HTTP/1.1 204 OK\r\nConnection: A\r\nA: 1\r\nKeep-Alive: 1\r\nB : 2\r\n\r\n",
    );
    let router = Router::before(&worker.address, "");
    let response = router
        .connect()
        .send("GET / HTTP/1.1\r\nHost: a\r\nConnection: A, Host, X-Forwarded-For, Upgrade, HTTP2-Settings\r\n")
        .send("A: 1\r\nKeep-Alive: 1\r\nB: 2\r\nUpgrade: h2c\r\nHTTP2-Settings: x\r\nTE: gzip\r\n\r\n")
        .response();
    for message in [&worker.last(), &response] {
        let per_hop = ["connection", "a", "keep-alive", "upgrade", "http2-settings", "te"];
        assert_eq!(
            (per_hop.map(|name| message.field(name)), message.field("b")),
            ([None; 6], Some("2"))
        );
    }
    assert!(
        worker.last().field("host").is_some() && worker.last().field("x-forwarded-for").is_some()
    );
}

#[test]
fn an_absolute_target_overrides_host_and_max_forwards_counts_down() {
    let (worker, router) = start("", "");
    let seen =
        forwarded(&worker, &router, "GET HTTP://b.test:81?q HTTP/1.1\r\nHost: a.test\r\n\r\n");
    assert_eq!((seen.start(), seen.field("host")), ("GET /?q HTTP/1.1", Some("b.test:81")));
    assert_eq!(seen.field("x-iris-tenant"), Some("b.test"));

    let options = |hops| format!("OPTIONS * HTTP/1.1\r\nHost: a\r\nMax-Forwards: {hops}\r\n\r\n");
    assert_eq!(forwarded(&worker, &router, &options(2)).field("max-forwards"), Some("1"));
    assert_eq!(router.connect().send(options(0)).response().refusal(), (200, "max_forwards"));
}

#[test]
fn a_listener_can_redirect_to_https() {
    let second = listener("http", "redirect_to_https = 8443") + "[tenants.a]\nhosts = ['a.test']\n";
    let (worker, router) = start("redirect_to_https = true", &second);
    for (listener, location) in [(0, "https://a.test/p?q"), (1, "https://a.test:8443/p?q")] {
        let response = Peer::connect(router.address(listener)).get("A.test:8080", "/p?q");
        assert_eq!((response.status(), response.field("location")), (308, Some(location)));
    }
    assert_eq!((router.get("stranger.test", "/").status(), worker.connections()), (421, 0));
}

#[test]
fn the_proxy_protocol_names_the_client_whose_own_headers_are_not_believed() {
    let (worker, router) = start("proxy_protocol = true\ntrusted_proxies = ['127.0.0.1']", "");
    let v2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\xc0\0\x02\x08\0\x01\0\x02";
    for (header, client) in
        [(&b"PROXY TCP6 2001:db8::7 ::1 1 2\r\n"[..], "2001:db8::7"), (v2, "192.0.2.7")]
    {
        let mut peer = router.connect();
        header.iter().for_each(|&byte| _ = peer.send([byte]));
        peer.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{CLAIMS}\r\n")).response();
        assert_eq!(worker.last().field("x-forwarded-for"), Some(client));
    }
    assert_eq!(router.connect().send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").rest(), b"");

    let (_worker, wary) = start("proxy_protocol = true\ntrusted_proxies = ['10.0.0.1']", "");
    let mut stranger = wary.connect();
    stranger.try_send("PROXY TCP4 10.0.0.1 10.0.0.2 1 2\r\nGET / HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_eq!(stranger.rest(), b"");
}

#[test]
fn workers_get_each_clients_own_proxy_header() {
    for version in ["v1", "v2"] {
        let (worker, inner) = start("proxy_protocol = true", "");
        let keys = format!("proxy_protocol = '{version}'\nhealth.path = '/'");
        let outer = Router::start(
            &(listener("http", "proxy_protocol = true")
                + &pool(&keys, &[&inner.address(0).to_string()])),
        );
        assert_eq!(outer.worker(0)["state"], "up");
        for client in ["192.0.2.1", "192.0.2.2", "192.0.2.3"] {
            outer
                .connect()
                .send(format!("PROXY TCP4 {client} 192.0.2.9 1 2\r\n"))
                .get("a", "/user");
            let seen =
                worker.requests().into_iter().rfind(|request| request.start().contains("/user"));
            assert_eq!(seen.unwrap().field("x-forwarded-for"), Some(client));
        }
    }
}
