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

/// Changes so many bytes in every copy of a tenant's record, and none in its history.
fn damage(setup: &Setup, name: &str, count: usize) {
    let mut bytes = fs::read(setup.path(STORE)).unwrap();
    let start = format!("t{name}{{\"source\"");
    let copies: Vec<_> = memchr::memmem::find_iter(&bytes, &start).collect();
    assert!(!copies.is_empty());
    copies.into_iter().for_each(|at| bytes[at + start.len()..][..count].fill(b'?'));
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
fn a_damaged_record_is_mended_or_comes_back_from_its_file_or_history_or_is_named_as_lost() {
    let (_worker, setup) = setup("");
    let router = setup.start();
    for name in ["mended", "recent", "doomed", "sound", "removed"] {
        add(&router, name);
    }
    router.admin("DELETE", "/v1/tenants/removed");
    let setup = router.stop();
    ["filed", "recent", "doomed"].into_iter().for_each(|name| damage(&setup, name, 2));
    damage(&setup, "mended", 1);
    let mut bytes = fs::read(setup.path(STORE)).unwrap();
    for history in ["doomed{\"before\"", "filed{\"before\""] {
        let copies: Vec<_> = memchr::memmem::find_iter(&bytes, history).collect();
        copies.into_iter().for_each(|at| bytes[at + history.len()] ^= 1);
    }
    fs::write(setup.path(STORE), bytes).unwrap();

    let router = launch(setup);
    wait_until("it is rebuilt", || {
        !router.config()["rebuilt"].is_null() && router.tenant_of("filed.test") == "filed"
    });
    let served = ["mended", "recent", "doomed", "sound", "removed"]
        .map(|name| router.tenant_of(&format!("{name}.test")));
    assert_eq!(served, ["mended", "recent", "421", "sound", "421"]);
    let report = router.config()["rebuilt"].take();
    assert_eq!(
        (&report["recovered_names"], &report["lost_names"]),
        (&json!(["recent"]), &json!(["doomed", "filed"]))
    );
    assert!(fs::exists(router.setup.path("").join(report["kept"].as_str().unwrap())).unwrap());
}

#[test]
fn a_store_without_its_header_is_rebuilt_at_the_start_or_by_command() {
    let (_worker, setup) = setup("");
    let router = setup.start();
    add(&router, "a");
    assert!(router.setup.run(&["rebuild"]).1.contains("with 2 tenants"));
    assert_eq!(
        (add(&router, "b"), router.config()["generations"].as_array().unwrap().len()),
        (Some(201), 3)
    );
    let mut setup = router.stop();
    for by_command in [true, false] {
        let mut bytes = fs::read(setup.path(STORE)).unwrap();
        bytes[..4096].fill(7);
        fs::write(setup.path(STORE), bytes).unwrap();
        if by_command {
            assert_eq!(setup.json(&["rebuild"])["tenants"], 3);
        }
        let router = setup.start();
        assert_eq!(["a.test", "b.test"].map(|host| router.tenant_of(host)), ["a", "b"]);
        assert_eq!(router.news().contains(&"store_rebuilt".into()), !by_command);
        setup = router.stop();
    }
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
        assert!(router.news().ends_with(&["store_damaged".into(), "store_rebuilt".into()]));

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
            wait_until("it says so", || router.news().contains(&"store_incomplete".into()));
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

/// Every later release must open it. The config is empty, so all that is served comes from the store.
#[test]
fn a_store_of_format_version_1_opens_whole() {
    let setup = Setup::new("").file(STORE, include_bytes!("../fixtures/store-v1.redb"));
    let router = setup.start();
    let tenants = router.api("/v1/tenants")["tenants"].take();
    let tenants: Vec<_> = tenants
        .as_array()
        .unwrap()
        .iter()
        .map(|t| json!([t["name"], t["source"], t["hosts"]]))
        .collect();
    assert_eq!(
        json!(tenants),
        json!([
            ["api", "api", ["*.api.test", "dir.test"]],
            ["dir", "dir", ["dir.test"]],
            ["main", "file", ["main.test"]]
        ])
    );
    let config = router.config();
    assert_eq!(
        config["clashes"],
        json!([{ "host": "dir.test", "winner": "dir", "losers": ["api"] }])
    );
    assert_eq!((&config["generation"], &config["rebuilt"]), (&json!(6), &json!(null)));
    assert_eq!(router.get("a.api.test", "/blocked").refusal(), (403, "blocked"));
    let route = format!("::{}", router.address(1));
    let curl = std::process::Command::new("curl")
        .args(["-skv", "--noproxy", "*", "--connect-to", &route, "https://a.api.test"])
        .output();
    assert!(String::from_utf8_lossy(&curl.unwrap().stderr).contains("CN=api.test"));

    assert_eq!(router.setup.run(&["rollback", "--to", "3"]).0, 0);
    assert_eq!(router.api("/v1/tenants/gone")["hosts"], json!(["gone.test"]));
    assert_eq!(router.setup.json(&["rebuild"])["tenants"], 4);
}
