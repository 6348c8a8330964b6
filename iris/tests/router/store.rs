//! Starting from the store, and what can happen to it.

use std::fs;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::{Signal, kill_process_group};
use serde_json::json;

use crate::support::{Mock, Router, Setup, listener, pool, wait_until};

const STORE: &str = "state/store.redb";

fn setup(top: &str) -> (Mock, Setup) {
    let worker = Mock::echoing("");
    let top = format!("reload.bake = '0s'\n{top}\ntenants.filed.hosts = ['filed.test']\n");
    let setup = Setup::new(&(top + &listener("http", "") + &pool("", &[&worker.address])));
    (worker, setup)
}

fn add(router: &Router, name: &str) -> Option<u16> {
    let keys = json!({ "hosts": [format!("{name}.test")] }).to_string();
    router.send_admin("PUT", &format!("/v1/tenants/{name}"), &keys).map(|answer| answer.status())
}

/// Without waiting until it is ready.
fn launch(setup: Setup) -> Router {
    let command = setup.command(&["run"]);
    setup.launch(command)
}

/// Flips one bit in every copy of a tenant's record, and none in its history.
fn damage(setup: &Setup, name: &str) {
    let mut bytes = fs::read(setup.path(STORE)).unwrap();
    let start = format!("t{name}{{\"source\"");
    let copies: Vec<_> = memchr::memmem::find_iter(&bytes, &start).collect();
    assert!(!copies.is_empty());
    copies.into_iter().for_each(|at| bytes[at + start.len()] ^= 1);
    fs::write(setup.path(STORE), bytes).unwrap();
}

#[test]
fn with_broken_files_the_last_good_state_is_served_and_without_one_it_exits() {
    let (_worker, setup) = setup("");
    let mut setup = setup.start().kill();
    for broken in [Some("garbage [[["), Some(""), None] {
        match broken {
            Some(text) => setup.write("iris.toml", text),
            None => fs::remove_file(setup.path("iris.toml")).unwrap(),
        }
        let router = setup.start();
        assert_eq!(router.tenant_of("filed.test"), "filed");
        wait_until("it says so", || {
            router.log().iter().any(|line| line.contains("ERROR") && line.contains("not in force"))
        });
        assert_eq!(router.setup.run(&["status", "--config", "iris.toml"]).0, 0);
        setup = router.kill();
    }
    fs::remove_dir_all(setup.path("state")).unwrap();
    assert_eq!(setup.run(&["run"]).0, 2);
    assert_eq!(setup.file("iris.toml", "garbage [[[").run(&["run"]).0, 2);
}

#[test]
fn no_acknowledged_write_is_lost_when_every_process_is_killed() {
    let (_worker, mut setup) = setup("");
    let next = AtomicUsize::new(0);
    let mut acknowledged = Vec::new();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..6 {
        let router = setup.start();
        let fatal = next.load(SeqCst) + rng.usize(5..20);
        let write = || {
            let names = std::iter::repeat_with(|| format!("t{}", next.fetch_add(1, SeqCst)));
            names.take_while(|name| add(&router, name) == Some(201)).collect::<Vec<_>>()
        };
        std::thread::scope(|scope| {
            let writers = [(); 3].map(|()| scope.spawn(write));
            wait_until("enough has been written", || next.load(SeqCst) > fatal);
            kill_process_group(router.supervisor(), Signal::KILL).unwrap();
            acknowledged.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
        });
        setup = router.kill();
    }
    let router = setup.start();
    assert!(acknowledged.len() > 10 && router.config()["rebuilt"].is_null());
    acknowledged
        .iter()
        .for_each(|name| assert_eq!(&router.tenant_of(&format!("{name}.test")), name));
}

#[test]
fn a_store_that_cannot_grow_refuses_changes_and_goes_on_serving() {
    let (_worker, setup) = setup("");
    let command = setup.shell("trap '' XFSZ; ulimit -f 4096; exec \"$0\" run");
    let router = setup.launch(command).ready();
    let put = |n| {
        router.put(&format!("t{n}"), json!({ "hosts": [format!("t{n}.test")], "rules": [{ "name": "r".repeat(50_000), "path": "^/x" }] }))
    };
    let full = (0..200).find(|&n| put(n).status() != 201).unwrap();
    assert_eq!(
        (put(full).status(), router.tenant_of(&format!("t{full}.test"))),
        (507, "421".into())
    );
    let all_served = |router: &Router| {
        (0..full).all(|n| router.tenant_of(&format!("t{n}.test")) == format!("t{n}"))
    };
    assert!(full > 0 && all_served(&router));
    router.crash();
    assert!(all_served(&router));
    let router = router.kill().start();
    assert!(all_served(&router) && add(&router, "later") == Some(201));
}

#[test]
fn a_damaged_record_is_named_as_lost_and_comes_back_only_from_its_file() {
    let (_worker, setup) = setup("");
    let router = setup.start();
    for name in ["damaged", "sound", "removed"] {
        add(&router, name);
    }
    router.admin("DELETE", "/v1/tenants/removed");
    let setup = router.stop();
    damage(&setup, "filed");
    damage(&setup, "damaged");

    let router = launch(setup);
    wait_until("it is rebuilt", || {
        !router.config()["rebuilt"].is_null() && router.tenant_of("filed.test") == "filed"
    });
    let served = ["damaged.test", "sound.test", "removed.test"].map(|host| router.tenant_of(host));
    assert_eq!(served, ["421", "sound", "421"]);
    assert_eq!(router.admin("GET", "/ready").status(), 503);

    let mut report = router.config()["rebuilt"].take();
    assert!(router.setup.path(report["kept"].as_str().unwrap()).exists());
    let varying = ["time", "damage", "kept"];
    report.as_object_mut().unwrap().retain(|key, _| !varying.contains(&key.as_str()));
    let expected = json!({
        "tenants": 1,
        "recovered": 0,
        "recovered_names": [],
        "lost": 2,
        "lost_names": ["damaged", "filed"],
        "incomplete": true,
    });
    assert_eq!(report, expected);
}

#[test]
fn a_rebuild_of_an_intact_store_keeps_its_tenants_and_history() {
    let (_worker, setup) = setup("");
    let router = setup.start();
    add(&router, "a");

    assert!(router.setup.run(&["rebuild"]).1.contains("with 2 tenants"));
    assert_eq!(add(&router, "b"), Some(201));
    assert_eq!(router.config()["generations"].as_array().unwrap().len(), 3);
}

#[test]
fn a_store_without_its_header_is_reported_as_lost_and_a_backup_brings_it_back() {
    let (_worker, setup) = setup("");
    let mut router = setup.start();
    add(&router, "a");
    add(&router, "b");
    assert_eq!(router.setup.run(&["backup", "saved"]).0, 0);
    let served =
        |router: &Router| ["filed.test", "a.test", "b.test"].map(|host| router.tenant_of(host));

    for by_command in [true, false] {
        let setup = router.stop();
        let mut bytes = fs::read(setup.path(STORE)).unwrap();
        bytes[..4096].fill(7);
        fs::write(setup.path(STORE), bytes).unwrap();

        let printed = by_command.then(|| setup.json(&["rebuild"]));
        router = launch(setup);
        let report = printed.unwrap_or_else(|| router.config()["rebuilt"].take());
        assert_eq!(json!([report["tenants"], report["lost"]]), json!([0, 2]));
        assert_eq!(served(&router), ["filed", "421", "421"]);
        assert_eq!(router.event_kinds().contains(&"store_rebuilt".into()), !by_command);
        assert_eq!(router.admin("GET", "/ready").status(), 503);

        let setup = router.stop();
        assert_eq!(setup.run(&["restore", "saved"]).0, 0);
        router = setup.start();
        assert_eq!(served(&router), ["filed", "a", "b"]);
    }
}

#[test]
fn an_older_copy_of_the_store_is_served_only_once_an_operator_restores_it() {
    let (_worker, setup) = setup("");
    let router = setup.start();
    add(&router, "a");
    let setup = router.stop();
    let older = fs::read(setup.path(STORE)).unwrap();
    let router = setup.start();
    router.admin("DELETE", "/v1/tenants/a");
    add(&router, "b");

    let router = launch(router.stop().file(STORE, older));
    assert_eq!(["a.test", "b.test"].map(|host| router.tenant_of(host)), ["421", "421"]);
    assert_eq!(router.admin("GET", "/ready").status(), 503);

    let kept = router.config()["rebuilt"]["kept"].take();
    let setup = router.stop();
    assert_eq!(setup.run(&["restore", kept.as_str().unwrap()]).0, 0);
    assert_eq!(setup.start().tenant_of("a.test"), "a");
}

#[test]
fn a_store_that_is_removed_or_replaced_while_it_serves_is_written_back_whole() {
    let (_worker, setup) = setup("");
    let mut router = setup.start();
    let older = fs::read(router.setup.path(STORE)).unwrap();
    let mut acknowledged = Vec::new();
    for fault in 0..2 {
        match fault {
            0 => fs::remove_file(router.setup.path(STORE)).unwrap(),
            _ => router.setup.write(STORE, &older),
        }
        let name = format!("t{fault}");
        wait_until("a write is taken", || add(&router, &name) == Some(201));
        acknowledged.push(name);
        assert!(router.event_kinds().ends_with(&["store_damaged".into(), "store_rebuilt".into()]));

        router = router.kill().start();
        acknowledged
            .iter()
            .for_each(|name| assert_eq!(&router.tenant_of(&format!("{name}.test")), name));
    }
}

#[test]
fn a_store_that_has_lost_tenants_of_the_api_is_not_ready_until_someone_accepts_that() {
    let truncate = |setup: &Setup, size| {
        fs::File::options().write(true).open(setup.path(STORE)).unwrap().set_len(size).unwrap()
    };
    let (_worker, setup) = setup("");
    let mut router = setup.start();
    for fault in ["removed", "emptied", "cut", "cut while serving"] {
        assert_eq!(add(&router, "a"), Some(201), "{fault}");
        if fault == "cut while serving" {
            truncate(&router.setup, 4096);
            assert_eq!(add(&router, "b"), Some(503));
        } else {
            let setup = router.stop();
            match fault {
                "removed" => fs::remove_file(setup.path(STORE)).unwrap(),
                _ => truncate(&setup, if fault == "cut" { 4096 } else { 0 }),
            }
            router = launch(setup);
        }

        for _ in 0..2 {
            // The list of events has those of earlier runs too.
            wait_until("it says so", || {
                router.log().iter().any(|line| line.contains("store_incomplete"))
            });
            assert_eq!(router.admin("GET", "/ready").status(), 503, "{fault}");
            assert_eq!(router.metric("iris_store_damaged"), 1);
            router = launch(router.stop());
        }
        assert_eq!(router.setup.run(&["rebuild"]).0, 1);
        assert_eq!(router.setup.run(&["rebuild", "--accept-loss"]).0, 0);
        router = router.ready().stop().start();
    }
}

#[test]
fn a_missing_store_whose_tenants_were_all_in_files_has_lost_nothing() {
    let (_worker, setup) = setup("");
    let setup = setup.start().stop();
    fs::remove_file(setup.path(STORE)).unwrap();
    let router = setup.start();
    assert!(router.setup.run(&["status"]).1.contains("store.redb is missing"));
    assert_eq!(router.tenant_of("filed.test"), "filed");
}
