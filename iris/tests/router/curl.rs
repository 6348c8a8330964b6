//! curl as the client, on every kind of listener.

use std::collections::BTreeSet;
use std::io::Write as _;
use std::process::Command;

use serde_json::Value;

use crate::support::{Router, Sample, Setup, listener, noise, pool};

/// Outside CI, a machine without a curl that speaks HTTP/2 passes over these tests, and says so.
fn has_curl() -> bool {
    let version = Command::new("curl").arg("--version").output();
    let found =
        version.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("HTTP2"));
    assert!(found || std::env::var_os("CI").is_none(), "CI needs curl with HTTP/2");
    if !found {
        let _ = writeln!(std::io::stderr(), "SKIPPED: there is no curl with HTTP/2");
    }
    found
}

/// The sample worker's report, and the HTTP version that curl used.
fn curl(router: &Router, listener: usize, url: &str, flags: &[&str]) -> (Value, String) {
    let output = Command::new("curl")
        .current_dir(router.setup.path(""))
        .args(["-q", "-sS", "--fail", "--max-time", "30", "--noproxy", "*", "--cacert", "ca.pem"])
        .args(["--connect-to", &format!("::{}", router.address(listener))])
        .args(["--write-out", "%{http_version}", url])
        .args(flags)
        .output()
        .unwrap();
    assert!(output.status.success(), "{url}: {}", String::from_utf8_lossy(&output.stderr));
    let output = String::from_utf8(output.stdout).unwrap();
    let (report, version) = output.rsplit_once('\n').unwrap();
    (serde_json::from_str(report).unwrap(), version.to_owned())
}

#[test]
fn each_tenant_stays_on_its_shards_over_every_protocol() {
    if !has_curl() {
        return;
    }
    let workers: Vec<_> = (0..12).map(|_| Sample::start()).collect();
    let mut config = ["http", "https", "tls"].map(|protocol| listener(protocol, "")).concat();
    config += "[tenancy]\npatterns = ['{tenant}.x.test']\n[pools.web]\nshard_size = 1\n[pools.web.layers]\n";
    for (n, layer) in workers.chunks(6).enumerate() {
        config += &format!("l{n} = {:?}\n", layer.iter().map(|w| &w.address).collect::<Vec<_>>());
    }
    let router = Router::start(&config);

    let mut used = BTreeSet::new();
    for tenant in ["a", "b", "c", "d", "e", "f"] {
        let shards = router.setup.json(&["shard", tenant]);
        let footprint = ["l0", "l1"].map(|layer| &shards["layers"][layer][0]);
        for (listener, scheme, flag, version) in [
            (0, "http", "--http1.1", "1.1"),
            (0, "http", "--http2-prior-knowledge", "2"),
            (1, "https", "--http1.1", "1.1"),
            (1, "https", "--http2", "2"),
            (2, "https", "--http1.1", "1.1"),
        ] {
            let (report, spoken) =
                curl(&router, listener, &format!("{scheme}://{tenant}.x.test/"), &[flag]);
            assert_eq!(spoken, version);
            assert!(
                footprint.contains(&&report["worker"]),
                "{tenant} left {footprint:?}: {report}"
            );
            used.insert(report["worker"].to_string());
        }
    }
    assert!(used.len() > 2, "tenants have different shards");
}

#[test]
fn passthrough_reaches_the_workers_own_tls() {
    if !has_curl() {
        return;
    }
    let app = Sample::start();
    let worker = Setup::new(&(listener("https", "") + &pool("", &[&app.address])))
        .certificate("default.pem", &["only.the.worker.test"])
        .start();
    let address = worker.address(0).to_string();
    let router = Router::start(&(listener("tls-passthrough", "") + &pool("", &[&address])));
    let (report, version) = curl(&router, 0, "https://only.the.worker.test/", &["--http2"]);
    assert_eq!((report["worker"].as_str(), version.as_str()), (Some(app.address.as_str()), "2"));
    assert_eq!(router.api("/v1/tenants")["tenants"][0]["name"], "only.the.worker.test");
}

#[test]
fn uploads_reach_workers_on_unix_sockets_ipv6_and_names() {
    if !has_curl() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    let loopback = if has_ipv6 { "[::1]:0" } else { "127.0.0.1:0" };
    for address in [&format!("unix:{}/w.sock", folder.path().display()), loopback, "127.0.0.1:0"] {
        let worker = Sample::at(address, &[]);
        let config = listener("https", "").replace("127.0.0.1:0", loopback)
            + &pool("", &[&worker.address.replace("127.0.0.1", "localhost")]);
        let router = Setup::new(&config).file("upload", noise(3 << 20)).start();
        for flags in
            [&["--http1.1"][..], &["--http2"], &["--http1.1", "-HTransfer-Encoding: chunked"]]
        {
            let flags = [flags, &["--data-binary", "@upload"]].concat();
            assert_eq!(curl(&router, 0, "https://a.x.test/", &flags).0["body_bytes"], 3 << 20);
        }
    }
}
