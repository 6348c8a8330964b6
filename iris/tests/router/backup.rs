//! Getting tenants and all other state out of a router, and into another.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use serde_json::{Value, json};

use crate::support::{AUTHORITY, Mock, Peer, Router, Setup, listener, pool, tls_client};

fn setup(worker: &Mock, top: &str) -> Setup {
    let listeners = listener("http", "") + &listener("https", "");
    Setup::new(&format!(
        "tenants.filed.hosts = ['filed']\n{top}\n{listeners}{}",
        pool("", &[&worker.address])
    ))
}

fn tenant_over_tls(router: &Router, host: &str) -> String {
    Peer::connect_tls(router.address(1), host, tls_client(&[])).get(host, "/").text().to_owned()
}

/// Returns the keys of `acme`.
fn fill(router: &Router) -> Value {
    let [cert, key] = AUTHORITY.issue(&["acme.test"]);
    let rules = json!([{ "name": "no \"x\"", "path": "^/x\\d" }]);
    let keys = json!({ "hosts": ["acme.test"], "cert": cert, "key": key, "rate_limit": "50/s", "rules": rules });
    assert_eq!(router.put("acme", keys.clone()).status(), 201);
    for name in ["z-first", "a-second"] {
        router.put(name, json!({ "hosts": ["contested"] }));
    }
    keys
}

#[test]
fn an_export_imports_into_the_same_tenants() {
    let worker = Mock::echoing("");
    let old = setup(&worker, "").start();
    let new = setup(&worker, "").start();
    fill(&old);
    let (status, exported) = old.setup.run(&["tenants", "export"]);
    assert_eq!((status, exported.lines().count()), (0, 3), "{exported}");

    new.setup.write("export.jsonl", &exported);
    assert_eq!(new.setup.run(&["tenants", "import", "export.jsonl"]).0, 0);
    assert_eq!(
        [tenant_over_tls(&new, "acme.test"), new.tenant_of("contested")],
        ["acme", "z-first"]
    );
    assert_eq!(new.get("acme.test", "/x1").status(), 403);

    let killed = new.kill();
    assert_eq!(killed.run(&["tenants", "export"]).1, exported);
    assert_eq!(killed.run(&["tenants", "export", "--all"]).1.lines().count(), 4);
}

#[test]
fn a_backup_made_during_writes_restores_tenants_history_and_verdicts() {
    let worker = Mock::echoing("");
    let router = setup(&worker, "").start();
    fill(&router);
    router.admin("POST", "/v1/tenants/filed/quarantine");
    std::thread::scope(|scope| {
        let backup = scope.spawn(|| router.setup.run(&["backup", "saved"]));
        for number in (0..).take_while(|_| !backup.is_finished()) {
            assert_eq!(router.put(&format!("t{number}"), json!({})).status(), 201);
        }
        let (status, output) = backup.join().unwrap();
        assert_eq!(status, 0, "{output}");
    });
    assert_eq!(router.setup.path("saved").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(router.setup.run(&["restore", "saved"]).1.contains("stop the router"));

    let setup = router.stop();
    fs::remove_dir_all(setup.path("state")).unwrap();
    assert_eq!(setup.run(&["restore", "saved"]).0, 0);
    let router = setup.start();
    assert_eq!(
        [tenant_over_tls(&router, "acme.test"), router.tenant_of("contested")],
        ["acme", "z-first"]
    );
    assert_eq!(router.api("/v1/tenants/filed")["state"], "quarantined");
    assert_eq!(router.setup.run(&["rollback", "--only", "3"]).0, 0);
    assert_eq!(
        (router.tenant_of("contested"), router.config()["rebuilt"].take()),
        ("a-second".into(), json!(null))
    );
}

#[test]
fn a_restore_takes_only_a_whole_backup_and_keeps_the_store_that_it_replaces() {
    let worker = Mock::echoing("");
    let router = setup(&worker, "").start();
    fill(&router);
    let backup = router.setup.command(&["backup", "-"]).output().unwrap().stdout;
    router.put("later", json!({ "hosts": ["later"] }));
    let setup = router.stop();
    let store = fs::read(setup.path("state/store.redb")).unwrap();

    let mut flipped = backup.clone();
    memchr::memmem::find_iter(&backup, "acme.test").for_each(|at| flipped[at] ^= 1);
    for bad in [&b""[..], b"{\"name\": \"acme\"}", &backup[..backup.len() / 2], &flipped] {
        setup.write("bad", bad);
        let (status, output) = setup.run(&["restore", "bad"]);
        assert!(status == 2 && output.contains("not a whole backup"), "{output}");
        assert!(fs::read(setup.path("state/store.redb")).unwrap() == store);
    }

    setup.write("good", backup);
    let replaced = setup.json(&["restore", "good"])["replaced"].take();
    assert!(fs::read(replaced.as_str().unwrap()).unwrap() == store);
    let router = setup.start();
    assert_eq!(["acme.test", "later"].map(|host| router.tenant_of(host)), ["acme", "421"]);
}

#[test]
fn adding_to_a_tenant_keeps_what_it_was_not_given_and_settings_never_show_the_key() {
    let worker = Mock::echoing("");
    let router = setup(&worker, "").start();
    let mut expected = fill(&router);
    expected.as_object_mut().unwrap().remove("key");
    let add = |flags: &[&str]| {
        let (status, output) = router.setup.run(&[&["tenants", "add", "acme"], flags].concat());
        assert_eq!(status, 0, "{output}");
        router.api("/v1/tenants/acme")["settings"].take()
    };

    expected["hosts"] = json!(["acme.test", "shop.test"]);
    expected["weight"] = json!(3);
    assert_eq!(add(&["--host", "shop.test,acme.test", "--weight", "3"]), expected);

    let [cert, key] = AUTHORITY.issue(&["shop.test"]);
    router.setup.write("both.pem", key + &cert);
    router.setup.write("alone.pem", &cert);
    expected["cert"] = json!(cert);
    for file in ["both.pem", "alone.pem"] {
        assert_eq!(add(&["--cert", file]), expected);
        assert_eq!(tenant_over_tls(&router, "shop.test"), "acme");
    }
    assert_eq!(add(&["--host", "only.test", "--replace"]), json!({ "hosts": ["only.test"] }));
}

#[test]
fn additions_at_the_same_moment_all_count() {
    let worker = Mock::echoing("");
    let router = setup(&worker, "").start();
    std::thread::scope(|scope| {
        for number in 0..20 {
            let router = &router;
            let patch = json!({ "add_hosts": [format!("h{number}")] }).to_string();
            scope.spawn(move || router.send_admin("PATCH", "/v1/tenants/acme", &patch));
        }
    });
    assert_eq!(router.api("/v1/tenants/acme")["hosts"].as_array().unwrap().len(), 20);
}

#[test]
fn a_router_whose_state_does_not_last_refuses_tenants_and_says_why() {
    let router = setup(&Mock::echoing(""), "admin.tenant_writes = false").start();
    let answer = router.put("acme", json!({}));
    assert!(answer.status() == 409 && answer.text().contains("persistence.enabled"));
    let imported = router.send_admin("POST", "/v1/tenants", r#"{"name": "acme"}"#).unwrap().json();
    assert_eq!(imported["accepted"], 0);
}
