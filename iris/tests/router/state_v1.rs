//! A `state_dir` that the release of format version 1 wrote. Every later release must pass these
//! tests with the fixtures unchanged. `fixtures/state-v1/README.md` lists the generations.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Router, Sample, Setup, wait_until};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/state-v1");
const TOMBSTONE: &str = "tdeletednull";

/// A copy of the fixture, and the workers `w0` to `w2`.
fn setup() -> (Setup, [Sample; 3]) {
    let setup = Setup::new("");
    for folder in ["state", "tenants"] {
        for file in fs::read_dir(Path::new(FIXTURE).join(folder)).unwrap() {
            let file = file.unwrap();
            let name = format!("{folder}/{}", file.file_name().display());
            setup.write(&name, fs::read(file.path()).unwrap());
        }
    }
    setup.write("iris.toml", fs::read(Path::new(FIXTURE).join("iris.toml")).unwrap());

    let address = |socket| format!("unix:{}", setup.path(socket).display());
    let workers = ["w0.sock", "w1.sock", "w2.sock"].map(|socket| Sample::at(&address(socket), &[]));
    (setup, workers)
}

fn has_tombstone(setup: &Setup) -> bool {
    let bytes = fs::read(setup.path("state/store.redb")).unwrap();
    memchr::memmem::find(&bytes, TOMBSTONE.as_bytes()).is_some()
}

/// Some fields of each object in a list.
fn columns(list: &Value, fields: &[&str]) -> Value {
    let row = |item: &Value| Value::from_iter(fields.iter().map(|&field| item[field].clone()));
    list.as_array().unwrap().iter().map(row).collect()
}

fn statuses<const N: usize>(router: &Router, hosts: [&str; N]) -> [u16; N] {
    hosts.map(|host| router.get(host, "/").status())
}

fn assert_api_shows_all(router: &Router) {
    let tenants = router.api("/v1/tenants?listed=true");
    assert_eq!(
        columns(&tenants["tenants"], &["name", "source", "state", "hosts"]),
        json!([
            ["confined", "api", "quarantined", ["confined.test"]],
            ["dir", "dir", "normal", ["dir.test", "edited.test"]],
            ["limited", "api", "normal", ["limited.test"]],
            ["main", "file", "normal", ["main.test"]],
            ["ruled", "api", "normal", ["*.ruled.test", "dir.test"]],
        ])
    );
    assert_eq!(
        router.api("/v1/tenants/limited")["settings"],
        json!({
            "hosts": ["limited.test"],
            "rate_limit": "2/1h",
            "max_in_flight": 7,
            "max_connections": 9,
            "weight": 3,
            "shard_size": 1,
            "pool": "web",
        })
    );
    assert_eq!(
        router.api("/v1/tenants/ruled")["settings"]["rules"],
        json!([{ "name": "no-export", "methods": ["GET"], "path": "^/export" }])
    );
    assert_eq!(router.api("/v1/tenants/confined")["manual"], true);
    wait_until("w1 is drained and the others are up", || {
        let workers = columns(&router.api("/v1/workers")["workers"], &["id", "state"]);
        workers == json!([["w2", "up"], ["w0", "up"], ["w1", "drained"]])
    });

    let config = router.config();
    assert_eq!(config["damage"], Value::Null);
    assert_eq!(
        config["clashes"],
        json!([{ "host": "dir.test", "winner": "dir", "losers": ["ruled"] }])
    );
    assert_eq!(
        columns(&config["generations"], &["generation", "cause", "tenants"]),
        json!([
            [8, "files", ["dir"]],
            [7, "api", ["deleted"]],
            [6, "api", ["confined"]],
            [5, "api", ["ruled"]],
            [4, "api", ["limited"]],
            [3, "api", ["deleted"]],
            [2, "api", ["limited"]],
            [1, "files", ["dir", "main"]],
        ])
    );
}

/// It uses up the rate limit of `limited`.
fn assert_traffic_obeys_all(router: &Router, workers: &[Sample; 3]) {
    let [undrained, _drained, for_quarantine] = workers;
    for (host, tenant) in [
        ("main.test", "main"),
        ("dir.test", "dir"),
        ("edited.test", "dir"),
        ("a.ruled.test", "ruled"),
        ("limited.test", "limited"),
        ("limited.test", "limited"),
    ] {
        let answer = router.get(host, "/").json();
        assert_eq!(answer["headers"]["x-iris-tenant"], tenant);
        assert_eq!(answer["worker"], undrained.address);
    }
    assert_eq!(router.get("confined.test", "/").json()["worker"], for_quarantine.address);
    assert_eq!(statuses(router, ["limited.test", "deleted.test", "old.test"]), [429, 421, 421]);
    assert_eq!(router.get("a.ruled.test", "/export").refusal(), (403, "blocked"));
}

#[test]
fn it_opens_whole_with_its_config_and_without() {
    for has_config in [true, false] {
        let (setup, workers) = setup();
        assert!(has_tombstone(&setup));
        if !has_config {
            setup.write("iris.toml", "state_dir = 'state'\ngarbage [[[");
            fs::remove_dir_all(setup.path("tenants")).unwrap();
        }

        let router = setup.start();
        assert_api_shows_all(&router);
        assert_traffic_obeys_all(&router, &workers);
        assert_eq!(router.config()["rebuilt"], Value::Null);
    }
}

#[test]
fn a_rollback_reaches_into_its_history() {
    let (setup, _workers) = setup();
    let router = setup.start();

    assert_eq!(router.setup.run(&["rollback"]).0, 0);
    assert_eq!(statuses(&router, ["edited.test", "dir.test", "deleted.test"]), [421, 200, 421]);

    assert_eq!(router.setup.run(&["rollback", "--to", "3"]).0, 0);
    assert_eq!(statuses(&router, ["deleted.test", "old.test"]), [200, 200]);
    assert_eq!(statuses(&router, ["limited.test", "a.ruled.test", "confined.test"]), [421; 3]);
}

#[test]
fn a_rebuild_keeps_all_and_the_deleted_tenant_stays_deleted() {
    for is_running in [true, false] {
        let (setup, workers) = setup();
        let router = is_running.then(|| setup.clone().start());
        let report = setup.json(&["rebuild"]);
        assert_eq!(
            columns(&json!([report]), &["tenants", "damage", "recovered", "lost", "incomplete"]),
            json!([[5, null, 0, 0, false]])
        );
        assert!(!has_tombstone(&setup));

        let router = router.unwrap_or_else(|| setup.start());
        assert_api_shows_all(&router);
        assert_traffic_obeys_all(&router, &workers);
        assert_eq!(router.setup.run(&["rollback", "--only", "7"]).0, 0);
        assert_eq!(statuses(&router, ["deleted.test"]), [200]);
    }
}

/// `state-v1` has no private key, so this has a store of its own. The config is empty.
#[test]
fn a_stored_certificate_is_served() {
    let store = include_bytes!("../fixtures/store-v1.redb");
    let router = Setup::new("").file("state/store.redb", store).start();

    let route = format!("::{}", router.address(1));
    let arguments = ["-skv", "--noproxy", "*", "--connect-to", &route, "https://a.api.test"];
    let curl = Command::new("curl").args(arguments).output().unwrap();
    assert!(String::from_utf8_lossy(&curl.stderr).contains("CN=api.test"));
}
