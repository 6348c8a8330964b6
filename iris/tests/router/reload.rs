//! Changing the files under a running router, and going back.

use std::fs;
use std::net::TcpStream;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{
    Gate, Mock, OK, Router, Setup, listener, pool, under_load, unused_address, wait_until,
};

fn config(worker: &str, top: &str) -> String {
    format!("reload.watch = false\n{top}\n{}{}", listener("http", ""), pool("", &[worker]))
}

#[test]
fn a_signal_a_command_and_a_changed_file_each_reload_and_keep_connections() {
    let old = Mock::echoing("old:");
    let new = Mock::echoing("new:");
    let router = Router::start(&config(&old.address, ""));
    let mut kept = router.connect();
    let mut served = || kept.get("a", "/").text().to_owned();
    router.setup.configure(&config(&new.address, ""));
    assert_eq!(served(), "old:a");
    router.signal(Signal::HUP);
    wait_until("the signal has had its effect", || served() == "new:a");

    router.setup.configure(&config(&old.address, "").replace("watch = false", "watch = true"));
    router.reload();
    assert_eq!(served(), "old:a");
    router.setup.configure(&config(&new.address, ""));
    wait_until("the file has been noticed", || served() == "new:a");
}

#[test]
fn reloads_that_move_every_tenant_fail_no_request() {
    let workers = [(); 3].map(|()| Mock::answering(|_| OK));
    let version = |n: usize| {
        let top =
            format!("reload.watch = false\ntenants.a = {{ hosts = ['a'], weight = {} }}\n", n + 1);
        top + &listener("http", "")
            + &pool(
                "worker_capacity = 1",
                &[&workers[n % 3].address, &workers[(n + 1) % 3].address],
            )
    };
    let router = Router::start(&version(0));
    let failures = under_load(&[router.address(0)], "a", || {
        for n in 1..=20 {
            router.setup.configure(&version(n));
            assert_eq!(
                router.admin("POST", "/v1/config/reload").json()["change"]["generation"],
                n + 1
            );
        }
    });
    assert_eq!(failures, [0; 0]);
}

#[test]
fn health_slots_drains_and_verdicts_survive_a_reload() {
    let (gate, held) = Gate::pair();
    let busy = Mock::answering(move |_| {
        held.pass();
        OK
    });
    let spare = Mock::answering(|_| OK);
    let dead = unused_address();
    let version = |more: &str| {
        let keys = format!("worker_capacity = 4\nhealth.interval = '1h'\n{more}");
        format!(
            "reload.watch = false\n{}{}",
            listener("http", ""),
            pool(&keys, &[&dead, &busy.address, &spare.address])
        )
    };
    let router = Router::start(&version(""));
    router.admin("POST", &format!("/v1/workers/{}/drain", spare.address));
    router.admin("POST", "/v1/tenants/bad/quarantine");
    let mut waiting = router.connect();
    waiting.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    busy.await_requests(1);

    router
        .setup
        .configure(&(version("shard_size = 1") + &format!("a-new = ['{}']", unused_address())));
    router.reload();
    let states =
        [1, 2, 3].map(|n| (router.worker(n)["state"].take(), router.worker(n)["in_flight"].take()));
    assert_eq!(json!(states), json!([["down", 0], ["up", 1], ["drained", 0]]));
    assert_eq!(router.event_kinds().iter().filter(|kind| *kind == "worker_up").count(), 0);
    assert_eq!(router.api("/v1/tenants/bad")["state"], "quarantined");
    gate.open();
    assert_eq!(waiting.response().status(), 200);
    router.await_worker(2, "in_flight", 0);
}

#[test]
fn a_websocket_survives_fifty_changes_and_none_of_them_stays_in_memory() {
    let worker = Mock::new(|mut peer| {
        peer.head();
        peer.send(
            "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
        );
        while let Some(line) = peer.line() {
            peer.send(line);
        }
    });
    let version = |n: usize| {
        config(
            &worker.address,
            &format!("limits.header_count = {}\ntenants.ws.hosts = ['ws']", 100 + n),
        )
    };
    let router = Router::start(&version(0));
    let mut socket = router.connect();
    socket.send("GET / HTTP/1.1\r\nHost: ws\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    assert_eq!(socket.head().unwrap().status(), 101);
    let mut sizes = Vec::new();
    for n in 1..=50 {
        router.put(
            "other",
            json!({ "hosts": [format!("{n:02}.test")], "rules": [{ "name": "r", "path": "" }] }),
        );
        assert_eq!(router.tenant_of(&format!("{n:02}.test")), "403");
        if n % 5 == 0 {
            router.setup.configure(&version(n));
            router.reload();
        }
        assert_eq!(socket.send("ping\n").line().unwrap(), "ping\n");
        sizes
            .push([router.metric("iris_tenant_cache_bytes"), router.metric("iris_tenants_active")]);
    }
    assert!(sizes[49] <= sizes[4], "{sizes:?}");
    assert_eq!(router.worker(0)["streams"], 1);
}

#[test]
fn a_bad_tenant_is_rejected_alone_and_a_bad_main_file_changes_nothing() {
    let worker = Mock::echoing("");
    let version = |tenants: &str| config(&worker.address, tenants);
    let router = Router::start(&version("tenants.a.hosts = ['a']\ntenants.never.hosts = 1"));
    router.setup.configure(&version("tenants.a.hots = ['a2']\ntenants.b.hosts = ['b']"));
    let (status, output) = router.setup.run(&["reload"]);
    assert!(
        status == 2
            && output.contains("tenant a is rejected: unknown key `hots`")
            && output.contains("iris.toml:7"),
        "{output}"
    );
    assert_eq!(["a", "a2", "b"].map(|host| router.tenant_of(host)), ["a", "421", "b"]);
    assert_eq!(router.config()["rejected"][0]["tenant"], "a");

    router.put("c", json!({ "hosts": ["c.app.test"], "pool": "web" }));
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let good = version("tenants.new.hosts = ['new']");
    for (broken, status, reason) in [
        (format!("{good}[[["), 2, "correct the TOML"),
        (good.replace("pools.web", "pools.other"), 2, "uses pool \"web\", which is gone"),
        (
            format!("tenancy.patterns = ['{{tenant}}.app.test', 'c.{{tenant}}.test']\n{good}"),
            2,
            "gives that to another",
        ),
        (format!("tenancy.dir = 'nowhere'\n{good}"), 2, "cannot be read"),
        (good.replace("127.0.0.1:0", &taken.local_addr().unwrap().to_string()), 1, "cannot listen"),
    ] {
        router.setup.configure(&broken);
        let outcome = router.setup.run(&["reload"]);
        assert!(outcome.0 == status && outcome.1.contains(reason), "{outcome:?}");
        assert_eq!(["b", "new"].map(|host| router.tenant_of(host)), ["b", "421"]);
        assert_eq!(router.metric("iris_config_ok"), 0);
    }
    assert!(router.setup.run(&["status"]).1.contains("NOT IN FORCE"));
}

#[test]
fn a_tenant_that_hangs_exhausts_or_crashes_the_taster_is_found_and_the_others_go_through() {
    let worker = Mock::echoing("");
    let limits = |time| {
        config(
            &worker.address,
            &format!(
                "tenancy.dir = 'd'\nreload.taster_memory = '64MiB'\nreload.taster_time = '{time}'"
            ),
        )
    };
    let router = Setup::new(&limits("1h")).file("d/a.toml", "hosts = ['a']").start();
    let setup = &router.setup;
    mkfifoat(CWD, setup.path("d/pipe"), Mode::RWXU).unwrap();
    setup.write("d/crashes.toml", "cert = 'pipe'");
    setup.write("d/endless.toml", "cert = '/dev/zero'");
    setup.write("d/z.toml", "hosts = ['z']");
    router.signal(Signal::HUP);
    let writer = fs::File::options().write(true).open(setup.path("d/pipe")).unwrap();
    // The API does not wait for the files.
    assert_eq!(router.put("api", json!({ "hosts": ["api"] })).status(), 201);
    let tasks = fs::read_dir(format!("/proc/{}/task", router.serving().as_raw_pid())).unwrap();
    let children: String = tasks
        .filter_map(|task| fs::read_to_string(task.unwrap().path().join("children")).ok())
        .collect();
    for signal in [Signal::HUP, Signal::ABORT] {
        kill_process(Pid::from_raw(children.trim().parse().unwrap()).unwrap(), signal).unwrap();
    }
    wait_until("the reload is done", || router.tenant_of("z") == "z");
    drop(writer);

    setup.configure(&limits("2s"));
    setup.run(&["reload"]);
    setup.write("d/hangs.toml", "cert = 'pipe'");
    setup.write("d/y.toml", "hosts = ['y']");
    let rejected = router.admin("POST", "/v1/config/reload").json()["rejected"].take();
    for (n, (name, why)) in
        [("crashes", "SIGABRT"), ("endless", "out of memory"), ("hangs", "did not finish")]
            .into_iter()
            .enumerate()
    {
        assert!(
            rejected[n]["tenant"] == name && rejected[n].to_string().contains(why),
            "{rejected}"
        );
    }
    assert_eq!((router.tenant_of("y"), router.config()["restarts"].take()), ("y".into(), json!(0)));
}

#[test]
fn listeners_come_and_go_and_the_access_log_is_opened_again() {
    let worker = Mock::echoing("");
    let extra = unused_address();
    let plain = config(&worker.address, "log.access = 'access'");
    let router = Router::start(&plain);
    router.setup.configure(&format!("{plain}[[listeners]]\naddress = '{extra}'"));
    fs::rename(router.setup.path("access"), router.setup.path("access.1")).unwrap();
    router.reload();
    let mut client = crate::support::Peer::connect(extra.parse().unwrap());
    assert_eq!(client.get("a", "/rotated").text(), "a");
    wait_until("the line is in the new file", || {
        fs::read_to_string(router.setup.path("access")).unwrap().contains("/rotated")
    });

    router.setup.configure(&plain);
    router.reload();
    wait_until("the port is closed", || TcpStream::connect(&extra).is_err());
    assert_eq!(client.get("a", "/").field("connection"), Some("close"));
    assert_eq!(router.tenant_of("a"), "a");
}

#[test]
fn a_rollback_holds_against_the_files_until_they_change_or_it_is_forced() {
    let worker = Mock::echoing("");
    let version = |name: &str| {
        config(&worker.address, &format!("reload.generations = 6\ntenants.{name}.hosts = ['x']"))
    };
    let router = Router::start(&version("first"));
    assert_eq!(router.setup.run(&["rollback"]).0, 1);
    for name in ["second", "third"] {
        router.setup.configure(&version(name));
        router.reload();
    }
    for expected in ["second", "first"] {
        assert_eq!(
            (router.setup.run(&["rollback"]).0, router.tenant_of("x")),
            (0, expected.into())
        );
    }
    let router = router.stop().start();
    assert!(router.setup.run(&["reload"]).1.contains("third was rolled back"));
    assert_eq!(router.tenant_of("x"), "first");
    router.setup.run(&["reload", "--force"]);
    assert_eq!(router.tenant_of("x"), "third");
    router.setup.run(&["rollback", "--to", "2"]);
    assert_eq!(router.tenant_of("x"), "second");

    router.setup.configure(
        &version("fourth").replace("generations = 6", "generations = 2\nreload.bake = '0s'"),
    );
    router.reload();
    assert_eq!(
        (router.tenant_of("x"), router.config()["held"].take()),
        ("second".into(), json!(["second"]))
    );
    assert_eq!(router.setup.run(&["rollback", "--list"]).1.lines().count(), 3);
    assert!(router.setup.run(&["rollback", "--to", "2"]).1.contains("is not kept"));
}

#[test]
fn a_rollback_brings_back_no_revoked_token_and_a_rotation_no_rolled_back_text() {
    let worker = Mock::echoing("");
    let version = |unknown| {
        config(
            &worker.address,
            &format!("admin.token_file = 'state/admin.token'\ntenancy.unknown = '{unknown}'"),
        )
    };
    let router = Setup::new(&version("by-host")).file("state/admin.token", "first").start();
    router.setup.configure(&version("reject"));
    for token in ["second", "third"] {
        router.setup.write("state/admin.token", token);
        router.signal(Signal::HUP);
        wait_until("the new token holds", || router.admin("GET", "/v1/config").status() == 200);
        if token == "second" {
            assert_eq!(router.setup.run(&["rollback"]).0, 0);
        }
        assert_eq!(router.tenant_of("a"), "a");
    }
}

#[test]
fn a_plain_rollback_undoes_the_last_edit_however_many_signups_followed_and_says_so() {
    let worker = Mock::echoing("");
    let version = |rules| {
        config(
            &worker.address,
            &format!("reload.bake = '0s'\nreload.generations = 3\nrules = [{rules}]"),
        )
    };
    let router = Router::start(&version(""));
    router.setup.configure(&version("{ name = 'oops', path = '/' }"));
    router.reload();
    for number in 0..10 {
        router.put(&format!("t{number}"), json!({ "hosts": [format!("h{number}")] }));
    }

    let (_, preview) = router.setup.run(&["rollback", "--dry-run"]);
    assert!(
        preview.contains("undoes generation 2 (files") && preview.ends_with(": the settings\n"),
        "{preview}"
    );
    assert_eq!(router.tenant_of("h9"), "403");
    assert!(router.setup.run(&["rollback"]).1.starts_with(&preview));
    assert_eq!(["h0", "h9"].map(|host| router.tenant_of(host)), ["t0", "t9"]);
    assert!(router.setup.run(&["rollback"]).1.contains("no change to the files"));
}

#[test]
fn an_empty_file_replaces_no_tenant_that_has_keys() {
    let worker = Mock::echoing("");
    let setup = Setup::new(&config(
        &worker.address,
        "tenancy.dir = 'd'\ntenancy.patterns = ['{tenant}.app']",
    ));
    let router = setup.file("d/acme.toml", "hosts = ['acme.test']").file("d/new.toml", "").start();
    for empty in ["", "\u{feff}\r\n", "# generated\n"] {
        router.setup.write("d/acme.toml", empty);
        let (status, output) = router.setup.run(&["reload"]);
        assert!(status == 2 && output.contains("its file is empty"), "{output}");
        assert_eq!(router.tenant_of("acme.test"), "acme");
    }
    assert_eq!(router.api("/v1/tenants/new")["source"], "dir");

    router.setup.write("d/acme.toml", "hosts = []");
    router.reload();
    assert_eq!(router.api("/v1/tenants/acme")["hosts"], json!([]));
}

#[test]
fn a_reload_that_failed_for_a_busy_port_is_tried_again() {
    let worker = Mock::echoing("");
    let extra = unused_address();
    let plain = config(&worker.address, "").replace("watch = false", "watch = true");
    let router = Router::start(&plain);
    let taken = std::net::TcpListener::bind(&extra).unwrap();
    router.setup.configure(&format!("{plain}[[listeners]]\naddress = '{extra}'"));
    assert_eq!(router.setup.run(&["reload"]).0, 1);
    drop(taken);
    wait_until("it is in force", || router.metric("iris_config_ok") == 1);
    assert_eq!(crate::support::Peer::connect(extra.parse().unwrap()).get("a", "/").text(), "a");
}
