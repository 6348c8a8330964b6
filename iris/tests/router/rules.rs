//! Request rules.

use crate::support::{Mock, OK, Peer, Router, listener, pool};

const RULES: &str = r#"
[tenancy]
unknown = "by-host"

[[rules]]
name = "export"
methods = ["post"]
path = '^/admin/.*export$'

[[rules]]
name = "old-client"
action = "log"
headers = { User-Agent = '^old/' }

[[rules]]
name = "banned"
clients = ["192.0.2.0/24"]

[tenants.acme]
hosts = ["acme"]
rules = [{ name = "large", body_over = "100KB" }, { name = "tiny", path = '^/tiny', body_over = 2 }]
"#;

fn start(listeners: &str) -> (Mock, Router) {
    let worker = Mock::answering(|_| OK);
    let router = Router::start(&format!("{listeners}{RULES}{}", pool("", &[&worker.address])));
    (worker, router)
}

fn status(router: &Router, line: &str, fields: &str) -> u16 {
    router.connect().send(format!("{line} HTTP/1.1\r\nHost: a\r\n{fields}\r\n")).response().status()
}

#[test]
fn a_rule_blocks_every_spelling_of_its_path_and_nothing_else() {
    let (_worker, router) = start(&listener("http", ""));
    for path in [
        "/admin/export",
        "/admin/export?x",
        "/%61dmin%2F%ff%0aexport",
        "//admin/./export",
        "/x/../admin/export",
        "http://a/admin/export",
        "/a%2Fb/%2e./admin/export",
        "/./admin//../export",
    ] {
        assert_eq!(status(&router, &format!("POST {path}"), ""), 403, "{path}");
    }
    for line in ["GET /admin/export", "POST /admin/exports", "POST /x?/admin/export"] {
        assert_eq!(status(&router, line, ""), 200, "{line}");
    }
    assert_eq!(router.metric("iris_rule_matches_total{action=\"block\",rule=\"export\"}"), 8);
}

#[test]
fn a_rule_that_logs_lets_the_request_pass() {
    let (_worker, router) = start(&listener("http", ""));
    assert_eq!(
        ["old/1", "new/1"].map(|agent| status(
            &router,
            "GET /",
            &format!("user-agent: {agent}\r\n")
        )),
        [200; 2]
    );
    assert_eq!(router.series("iris_rule_matches_total"), [1]);
}

#[test]
fn a_tenants_size_rule_holds_for_it_alone_with_or_without_a_length() {
    let (worker, router) = start(&listener("http", ""));
    let send = |host: &str, path: &str, size: usize, chunked: bool| {
        let body = "x".repeat(size);
        let framed = match chunked {
            true => format!("Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{body}\r\n0\r\n\r\n"),
            false => format!("Content-Length: {size}\r\n\r\n{body}"),
        };
        router
            .connect()
            .send(format!("PUT {path} HTTP/1.1\r\nHost: {host}\r\n{framed}"))
            .response()
            .status()
    };
    for chunked in [false, true] {
        assert_eq!([100_000, 100_001].map(|size| send("acme", "/", size, chunked)), [200, 403]);
        assert_eq!([2, 3].map(|size| send("acme", "/tiny", size, chunked)), [200, 403]);
        assert_eq!(send("other", "/", 100_001, chunked), 200);
    }
    assert_eq!(worker.requests().len(), 6);
}

#[test]
fn a_client_rule_looks_behind_trusted_proxies_and_holds_in_l4() {
    let listeners = listener("http", "trusted_proxies = ['127.0.0.1', '10.0.0.0/8']")
        + &listener("tcp", "proxy_protocol = true");
    let (_worker, router) = start(&listeners);
    for (hops, expected) in [("192.0.2.1, 10.0.0.1", 403), ("192.0.2.1, 198.51.100.1", 200)] {
        assert_eq!(status(&router, "GET /", &format!("X-Forwarded-For: {hops}\r\n")), expected);
    }
    for (client, is_served) in [("192.0.2.1", false), ("198.51.100.1", true)] {
        let mut peer = Peer::connect(router.address(1));
        peer.send(format!("PROXY TCP4 {client} 10.0.0.1 1 2\r\nGET / HTTP/1.1\r\n\r\n"));
        assert_eq!(peer.message().is_some(), is_served);
    }
}

#[test]
fn a_header_rule_sees_every_spelling_that_a_worker_reads_alike() {
    let worker = Mock::answering(|_| crate::support::OK);
    let rules = "[[rules]]\nname = 'debug'\nheaders = { X-Debug = '1' }\n\
                 [[rules]]\nname = 'trace'\nheaders = { x_trace = '1' }\n";
    let router = Router::start(&(listener("http", "") + rules + &pool("", &[&worker.address])));
    let send = |name: &str| {
        router
            .connect()
            .send(format!("GET / HTTP/1.1\r\nHost: a\r\n{name}: 1\r\n\r\n"))
            .response()
            .status()
    };
    assert_eq!(["X-Debug", "X_Debug", "x.debug", "X-Trace"].map(send), [403; 4]);
    assert_eq!(["XDebug", "X.Iris.Tenant"].map(send), [200; 2]);
    assert_eq!(worker.last().field("x.iris.tenant"), None);
}
