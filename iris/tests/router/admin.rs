//! The admin API, metrics and the access log.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use serde_json::Value;

use crate::support::{Mock, OK, Peer, Router, Setup, listener, pool, wait_until};

fn setup(settings: &str, more: &str) -> (Mock, Setup) {
    let worker = Mock::answering(|_| OK);
    let config =
        format!("{settings}\n{}{more}{}", listener("http", ""), pool("", &[&worker.address]));
    (worker, Setup::new(&config))
}

fn names(tenants: &Value) -> String {
    let names = tenants.as_array().unwrap().iter().map(|tenant| tenant["name"].as_str().unwrap());
    names.collect::<Vec<_>>().join(" ")
}

fn status_with(router: &Router, path: &str, authorization: &str) -> u16 {
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: a\r\nAuthorization: {authorization}\r\n\r\n");
    Peer::connect(router.admin_address()).send(request).response().status()
}

#[test]
fn all_of_v1_needs_the_token_which_only_the_owner_can_read() {
    let (_worker, setup) = setup("", "");
    let router = setup.start();
    for path in ["/v1/workers", "/v1/tenants", "/v1/tenants/a", "/v1/anything"] {
        assert_eq!(
            ["", "Bearer", "Bearer wrong"].map(|given| status_with(&router, path, given)),
            [401; 3]
        );
    }
    assert_eq!(
        ["/live", "/ready", "/metrics"].map(|path| status_with(&router, path, "")),
        [200; 3]
    );
    let mode = |name| fs::metadata(router.setup.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("state"), mode("state/admin.token")), (0o700, 0o600));
}

#[test]
fn the_token_may_come_from_a_file_or_the_environment() {
    for (from_env, token) in [("", "from-file"), ("from-env", "from-env")] {
        let (_worker, setup) = setup("admin.token_file = 'token'", "");
        let mut command = setup.command(&["run"]);
        command.env("IRIS_ADMIN_TOKEN", from_env);
        let router = setup.file("token", "\u{feff}from-file\r\n").launch(command);
        assert_eq!(status_with(&router, "/v1/workers", &format!("bearer {token}")), 200);
    }
}

#[test]
fn tenants_are_listed_in_pages() {
    let (_worker, setup) =
        setup("", "[tenancy]\nunknown = 'by-host'\n[tenants.'b/<i>']\nhosts = ['b']\n");
    let router = setup.start();
    ["a", "c", "d"].into_iter().for_each(|host| _ = router.get(host, "/"));
    let page = |query: &str| {
        let page = router.api(&format!("/v1/tenants?{query}"));
        (names(&page["tenants"]), page["next"].clone())
    };
    assert_eq!(page("limit=3"), ("a b/<i> c".into(), "c".into()));
    assert_eq!(page("limit=3&after=c&state=normal"), ("d".into(), Value::Null));
    assert_eq!(page("state=quarantined").0, "");
    assert_eq!(router.api("/v1/tenants/B%2F%3Ci%3E")["hosts"][0], "b");
    for (path, status) in
        [("/v1/tenants/no%20such", 404), ("/v1/tenants?state=x", 400), ("/v1/tenants?limit=0", 400)]
    {
        assert_eq!(router.admin("GET", path).status(), status);
    }
}

#[test]
fn a_prefix_finds_listed_and_active_tenants_in_pages() {
    let listed = ["a", "ab", "abc", "abe", "b"].map(|name| format!("[tenants.{name}]\n")).concat();
    let (_worker, setup) = setup("", &format!("[tenancy]\nunknown = 'by-host'\n{listed}"));
    let router = setup.start();
    ["abd", "ac"].into_iter().for_each(|host| _ = router.get(host, "/"));
    for (query, found) in [
        ("prefix=ab", "ab abc abd abe"),
        ("prefix=ab&limit=2", "ab abc"),
        ("prefix=ab&after=abc", "abd abe"),
        ("prefix=ab&after=a&listed=true", "ab abc abe"),
        ("prefix=ab&active=true", "abd"),
        ("prefix=abz", ""),
    ] {
        assert_eq!(
            names(&router.api(&format!("/v1/tenants?{query}"))["tenants"]),
            found,
            "{query}"
        );
    }
}

#[test]
fn traffic_ranks_the_busiest_and_is_bounded() {
    let (_worker, setup) = setup("", "");
    let router = setup.start();
    let mut client = router.connect();
    let mut round = || {
        let hosts = (0..30).map(|n| format!("t{n}"));
        let busy = ["first"; 20].into_iter().chain(["second"; 5]).map(String::from);
        hosts.chain(busy).for_each(|host| assert_eq!(client.get(&host, "/").status(), 200));
    };
    round();
    let traffic = std::thread::scope(|scope| {
        let reading = scope.spawn(|| router.api("/v1/traffic"));
        while !reading.is_finished() {
            round();
        }
        reading.join().unwrap()
    });
    let busiest = &traffic["busiest"];
    assert!(names(busiest).starts_with("first second t"), "{traffic}");
    assert_eq!((busiest.as_array().unwrap().len(), &traffic["active_tenants"]), (20, &32.into()));
    assert!(traffic["requests_per_second"].as_f64() > busiest[0]["requests_per_second"].as_f64());
    assert_eq!(traffic["errors_per_second"], 0.0);
}

#[test]
fn without_the_token_only_browsers_that_come_by_name_or_from_elsewhere_are_refused() {
    let (_worker, setup) = setup("admin.token_file = 'token'", "");
    let command = setup.command(&["run"]);
    let router = setup.file("token", "t").launch(command);
    let status = |path: &str, host: &str, fields: &str| {
        let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n{fields}\r\n\r\n");
        Peer::connect(router.admin_address()).send(request).response().status()
    };
    wait_until("it is ready", || status("/ready", "a", "Accept: */*") == 200);
    for (host, fields, expected) in [
        ("iris.prod.svc:9901", "User-Agent: Prometheus/3.5.0\r\nAccept-Encoding: gzip", 200),
        ("10.1.2.3:9901", "User-Agent: kube-probe/1.34\r\nConnection: close", 200),
        ("10.1.2.3:9901", "Accept-Language: en", 200),
        ("[::1]:9901", "Accept-Language: en", 200),
        ("LocalHost", "Accept-Language: en", 200),
        ("rebound.test:9901", "Accept-Language:\r\nUser-Agent: Prometheus/3.5.0", 403),
        ("127.0.0.1.rebound.test", "User-Agent: Mozilla/5.0", 403),
        ("rebound.test", "Accept-Language: en\r\nAuthorization: Bearer wrong", 403),
        ("router.test", "Accept-Language: en\r\nAuthorization: Bearer t", 200),
        ("localhost", "Sec-Fetch-Site: same-site\r\nSec-Fetch-Dest: script", 403),
        ("localhost", "Sec-Fetch-Site: cross-site\r\nSec-Fetch-Dest: document", 200),
    ] {
        let got = ["/live", "/ready", "/metrics"].map(|path| status(path, host, fields));
        assert_eq!(got, [expected; 3], "{host} {fields}");
    }
    assert_eq!(status("/", "router.test", "Accept-Language: en"), 200);
}

#[test]
fn a_wrong_path_or_method_is_told_apart() {
    let (_worker, setup) = setup("", "");
    let router = setup.start();
    for (method, path, status, allowed) in [
        ("POST", "/v1/tenants/a", 405, Some("HEAD, GET, PUT, PATCH, DELETE")),
        ("GET", "/v1/tenants/a/release", 405, Some("POST")),
        ("OPTIONS", "/metrics", 405, Some("HEAD, GET")),
        ("POST", "/v1/tenants/a/b/release", 404, None),
        ("GET", "/v1/tenants/", 404, None),
        ("GET", "/%761/workers", 404, None),
        ("GET", "/assets/../mod.rs", 404, None),
    ] {
        let response = router.admin(method, path);
        assert_eq!((response.status(), response.field("allow")), (status, allowed), "{path}");
    }
}

#[test]
fn ten_thousand_names_make_few_series_and_bounded_state() {
    let (_worker, setup) =
        setup("limits.active_tenants = 1000", "[tenancy]\npatterns = ['{tenant}.test']\n");
    let router = setup.start();
    let mut client = router.connect();
    for batch in 0..100 {
        let hosts = (0..100).map(|n| format!("t{batch}-{n}")).chain(["busy".into()]);
        client.send(
            hosts
                .map(|host| format!("GET / HTTP/1.1\r\nHost: {host}.test\r\n\r\n"))
                .collect::<String>(),
        );
        (0..101).for_each(|_| assert_eq!(client.response().status(), 200));
    }
    drop(client);
    wait_until("each request is in one series", || {
        router.metric("iris_tenant_requests_total") == 10_100
    });
    assert_eq!(router.series("iris_tenant_requests_total").len(), 51);
    assert_eq!(router.metric("iris_tenant_requests_total{tenant=\"busy\"}"), 100);
    assert_eq!(router.metric("iris_tenants_active"), 1000);
    assert_eq!(router.metric("iris_requests_total{code=\"2xx\",pool=\"web\"}"), 10_100);
}

#[test]
fn the_access_log_says_where_each_request_went_and_why() {
    let (worker, setup) = setup("log.access = 'access.log'", "[tenants.acme]\nhosts = ['a']\n");
    let router = setup.start();
    let mut client = router.connect();
    client.get("a", "/p\"q?secret");
    client.get("b", "/");
    let read = || fs::read_to_string(router.setup.path("access.log")).unwrap();
    wait_until("both are logged", || read().matches('\n').count() == 2);
    let lines: Vec<Value> =
        read().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for (key, value) in [
        ("tenant", "acme"),
        ("layer", "l0"),
        ("worker", &worker.address),
        ("reason", "ok"),
        ("path", "/p\"q"),
    ] {
        assert_eq!(lines[0][key], value);
    }
    assert_eq!(lines[0]["id"].as_str(), worker.last().field("x-request-id"));
    assert_eq!((&lines[0]["attempts"], &lines[1]["attempts"]), (&1.into(), &0.into()));
    assert_eq!((&lines[1]["status"], &lines[1]["reason"]), (&421.into(), &"unknown_host".into()));
}

#[test]
fn an_access_log_that_nobody_reads_loses_lines_and_stops_no_request() {
    let (_worker, setup) = setup("log.access = '-'", "[tenancy]\n");
    let router = setup.start();
    let mut client = router.connect();
    for _ in 0..100 {
        client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(100));
        (0..100).for_each(|_| assert_eq!(client.response().status(), 421));
    }
    assert!(router.metric("iris_access_log_dropped_total") > 0);
}
