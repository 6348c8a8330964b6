//! Tenants from three sources, and the API that changes them.

use serde_json::json;

use crate::support::{
    AUTHORITY, Mock, Peer, Router, Setup, listener, pool, tls_client, wait_until,
};

fn start(tenants: &str) -> (Mock, Router) {
    let worker = Mock::echoing("");
    let config =
        format!("reload.watch = false\ntenancy.dir = 'd'\n{tenants}\n{}", listener("http", ""));
    let setup = Setup::new(&(config + &listener("https", "") + &pool("", &[&worker.address])));
    (worker, setup.file("d/filed.toml", "hosts = ['filed.test']").start())
}

#[test]
fn a_change_by_api_is_in_force_when_it_is_answered_and_after_a_restart() {
    let (_worker, router) = start("");
    let mut kept = router.connect();
    assert_eq!(kept.get("a.test", "/").status(), 421);
    let [cert, key] = AUTHORITY.issue(&["a.test"]);
    assert_eq!(
        router
            .put("a", json!({ "hosts": ["A.test", "*.a.test"], "cert": cert, "key": key }))
            .status(),
        201
    );
    assert_eq!((kept.get("a.test", "/").text(), kept.get("x.y.a.test", "/").text()), ("a", "a"));
    assert!(!router.admin("GET", "/v1/tenants/a").text().contains("PRIVATE"));

    let router = router.kill().start();
    assert_eq!(
        Peer::connect_tls(router.address(1), "a.test", tls_client(&[])).get("a.test", "/").text(),
        "a"
    );
    let limited = json!({ "hosts": ["b.test"], "rate_limit": "1/h" });
    assert_eq!(router.put("a", limited.clone()).status(), 200);
    assert_eq!(
        ["a.test", "b.test", "b.test"].map(|host| router.tenant_of(host)),
        ["421", "a", "429"]
    );
    assert!(router.put("a", limited).json()["generation"].is_null());
    assert_eq!([(); 2].map(|()| router.admin("DELETE", "/v1/tenants/a").status()), [200, 404]);
    assert_eq!(
        (router.tenant_of("b.test"), router.admin("GET", "/v1/tenants/a").status()),
        ("421".into(), 404)
    );
}

#[test]
fn a_bad_change_is_refused_with_its_reason_and_the_last_good_version_stays() {
    let (_worker, router) = start("");
    router.put("a", json!({ "hosts": ["a.test"] }));
    let [cert, _] = AUTHORITY.issue(&["a.test"]);
    let [_, other_key] = AUTHORITY.issue(&["a.test"]);
    for (keys, reason) in [
        (json!({ "host": ["a.test"] }), "did you mean `hosts`"),
        (json!({ "hosts": "a.test" }), "write a list"),
        (json!({ "hosts": [null] }), "leave out nulls"),
        (json!({ "pool": "nowhere" }), "there is no pool"),
        (json!({ "cert": "default.pem" }), "not its path"),
        (json!({ "cert": cert, "key": other_key }), "is not the key"),
        (
            json!({ "rules": [{ "name": "r", "path": "(a{999}){999}" }] }),
            "not a usable regular expression",
        ),
        (json!({ "name": "b" }), "names another tenant"),
        (json!([1]), "not a JSON object"),
    ] {
        let answer = router.put("a", keys);
        assert!(answer.status() == 400 && answer.text().contains(reason), "{}", answer.text());
    }
    assert_eq!(router.put("Not%20a%20name", json!({})).status(), 400);
    assert_eq!(
        (router.tenant_of("a.test"), router.config()["generation"].as_u64()),
        ("a".into(), Some(2))
    );
}

#[test]
fn each_tenant_has_one_owner() {
    let (_worker, router) = start("tenants.main.hosts = ['main.test']");
    for name in ["main", "filed"] {
        assert_eq!(router.put(name, json!({})).status(), 409);
        assert_eq!(router.admin("DELETE", &format!("/v1/tenants/{name}")).status(), 409);
    }
    router.put("a", json!({ "hosts": ["old.test"] }));
    router.setup.write("d/a.toml", "hosts = ['new.test']");
    router.setup.write("d/main.toml", "hosts = ['twin.test']");
    let (status, output) = router.setup.run(&["reload"]);
    assert!(status == 2 && output.contains("the main file has tenant \"main\""), "{output}");
    let hosts = ["old.test", "new.test", "main.test", "twin.test"];
    assert_eq!(hosts.map(|host| router.tenant_of(host)), ["421", "a", "main", "421"]);
    assert!(router.event_kinds().contains(&"tenant_taken_over".into()));
}

#[test]
fn a_host_goes_by_source_and_then_to_the_earlier_claim() {
    let (_worker, router) = start("");
    let claim = |name, more| router.put(name, json!({ "hosts": ["x.test", more] })).json();
    claim("z-first", "1.test");
    let clash = json!([{ "host": "x.test", "winner": "z-first", "losers": ["a-second"] }]);
    assert_eq!(
        (&claim("a-second", "2.test")["clashes"], &router.config()["clashes"]),
        (&clash, &clash)
    );
    claim("z-first", "3.test");
    assert_eq!(["x.test", "2.test"].map(|host| router.tenant_of(host)), ["z-first", "a-second"]);

    router.setup.write("d/late.toml", "hosts = ['x.test']");
    router.reload();
    assert_eq!(router.tenant_of("x.test"), "late");
    std::fs::remove_file(router.setup.path("d/late.toml")).unwrap();
    router.reload();
    router.admin("DELETE", "/v1/tenants/z-first");
    assert_eq!(
        (router.tenant_of("x.test"), &router.config()["clashes"]),
        ("a-second".into(), &json!([]))
    );
    let removal = router.config()["generation"].to_string();
    assert_eq!(router.setup.run(&["rollback", "--only", &removal]).0, 0);
    assert_eq!(router.tenant_of("x.test"), "z-first");
}

#[test]
fn the_commands_add_import_list_and_remove() {
    let (_worker, router) = start("");
    let run = |line: &str| router.setup.run(&line.split(' ').collect::<Vec<_>>());
    assert_eq!(run("tenants add a --host a.x.test --cert default.pem --weight 2").0, 0);
    let many = (0..2100).map(|n| format!("{{\"name\": \"t{n}\", \"hosts\": [\"t{n}.test\"]}}\r\n"));
    let rest =
        "\r\nnonsense\n{\"name\": \"b\", \"weight\": 0}\n{\"name\": \"t0\", \"remove\": true}";
    router.setup.write("in.jsonl", format!("\u{feff}{}{rest}", many.collect::<String>()));
    let (status, output) = run("tenants import in.jsonl");
    assert_eq!(status, 2, "{output}");
    for part in [
        "2101 lines accepted, 2 rejected",
        "in.jsonl:2102",
        "tenant b is rejected",
        "in.jsonl:2103",
    ] {
        assert!(output.contains(part), "{output}");
    }
    assert_eq!(
        ["a.x.test", "t0.test", "t2099.test"].map(|host| router.tenant_of(host)),
        ["a", "421", "t2099"]
    );
    assert_eq!([run("tenants remove a").0, run("tenants remove a").0], [0, 1]);
    let listed = router.setup.json(&["tenants", "list"])["tenants"].take();
    assert_eq!(listed.as_array().unwrap().len(), 2100);
    assert_eq!((&listed[0]["name"], &listed[0]["source"]), (&json!("filed"), &json!("dir")));
}

#[test]
fn only_tenants_that_are_asked_for_are_loaded_and_the_busy_ones_again_after_a_restart() {
    let (_worker, router) = start("limits.tenant_cache = '1MiB'");
    let lines = (0..3000).map(|n| {
        json!({ "name": format!("t{n}"), "hosts": [format!("t{n}.test")] }).to_string() + "\n"
    });
    assert_eq!(
        router.send_admin("POST", "/v1/tenants", &lines.collect::<String>()).unwrap().json()["accepted"],
        3000
    );
    let mut client = router.connect();
    (0..200).for_each(|n| assert_eq!(client.get(&format!("unknown{n}.test"), "/").status(), 421));
    assert_eq!(router.metric("iris_tenant_loads_total"), 0);
    (0..20).for_each(|n| assert_eq!(client.get(&format!("t{}.test", n % 2), "/").status(), 200));
    assert_eq!(router.metric("iris_tenant_loads_total"), 2);
    drop(client);

    let router = router.stop().start();
    wait_until("both are warm", || router.metric("iris_tenant_loads_total") == 2);
    let mut client = router.connect();
    (0..3000)
        .for_each(|n| assert_eq!(client.get(&format!("t{n}.test"), "/").text(), format!("t{n}")));
    assert!(router.metric("iris_tenant_cache_bytes") <= 1 << 20);
}

#[test]
fn writes_that_come_all_at_once_are_all_made() {
    let (_worker, router) = start("");
    let put = |n: usize| {
        router.send_admin(
            "PUT",
            &format!("/v1/tenants/t{n}"),
            &json!({ "hosts": [format!("t{n}.test")] }).to_string(),
        )
    };
    let answers: Vec<_> = std::thread::scope(|scope| {
        let writers: Vec<_> =
            (0..40).map(|n| scope.spawn(move || put(n).unwrap().status())).collect();
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    });
    assert_eq!(answers, [201; 40]);
    (0..40).for_each(|n| assert_eq!(router.tenant_of(&format!("t{n}.test")), format!("t{n}")));
}
