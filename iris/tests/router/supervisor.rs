//! Crashes, upgrades, and the service manager.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::net::UnixDatagram;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::support::{
    Gate, Mock, OK, Peer, Router, Setup, WAIT_LIMIT, listener, pool, under_load, unused_address,
    wait_until,
};

fn start(top: &str) -> (Mock, Router) {
    let worker = Mock::echoing("");
    let router = Router::start(&format!(
        "{top}\ntenants.a.hosts = ['a']\n{}{}",
        listener("http", ""),
        pool("", &[&worker.address])
    ));
    (worker, router)
}

#[test]
fn a_connection_made_while_the_serving_process_is_dead_is_served_by_the_next() {
    let (_worker, router) = start("");
    router.admin("POST", "/v1/tenants/a/quarantine");
    for restarts in 1..=3 {
        let serving = router.serving();
        router.signal(Signal::STOP);
        kill_process(serving, Signal::KILL).unwrap();
        let is_dead = || {
            std::fs::read_to_string(format!("/proc/{}/stat", serving.as_raw_pid()))
                .unwrap()
                .contains(") Z ")
        };
        wait_until("it is dead", || {
            is_dead()
                && std::fs::read_dir(format!("/proc/{}/task", serving.as_raw_pid()))
                    .unwrap()
                    .count()
                    == 1
        });
        let mut early = router.connect();
        early.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
        router.signal(Signal::CONT);
        assert_eq!(early.response().text(), "a");
        assert_eq!(router.metric("iris_restarts_total"), restarts);
    }
    assert_eq!(router.api("/v1/tenants/a")["state"], "quarantined");
}

#[test]
fn a_dead_supervisor_fails_no_request_and_is_replaced_by_a_stand_in_and_then_by_a_new_run() {
    let (_worker, router) = start("");
    let failures = under_load(&[router.address(0)], "a", || {
        router.signal(Signal::KILL);
        wait_until("a stand-in supervises", || !router.events("supervising").is_empty());
    });
    assert_eq!(failures, [0; 0]);
    router.crash();

    let old = router.serving();
    let status_with = |token: &str| {
        let request =
            format!("GET /v1/workers HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n\r\n");
        Peer::connect(router.admin_address()).send(request).response().status()
    };
    let mut command = router.setup.command(&["run", "--log-format", "text"]);
    command
        .env("IRIS_ADMIN_TOKEN", "fresh")
        .stderr(std::fs::File::create(router.setup.path("next.log")).unwrap());
    let mut next = None;
    let failures = under_load(&[router.address(0)], "a", || {
        next = Some(command.spawn().unwrap());
        wait_until("the old process has gone", || {
            router.events("stopped").iter().any(|event| event["pid"] == old.as_raw_pid())
        });
    });
    assert_eq!(failures, [0; 0]);
    assert_eq!((status_with("fresh"), router.admin("GET", "/v1/workers").status()), (200, 401));
    assert!(
        std::fs::read_to_string(router.setup.path("next.log")).unwrap().contains("INFO serving")
    );
    assert!(router.setup.run(&["run"]).1.contains("another router is using it"));

    let mut next = next.unwrap();
    kill_process(rustix::process::Pid::from_child(&next), Signal::TERM).unwrap();
    assert!(next.wait().unwrap().success());
    assert!(std::net::TcpStream::connect(router.address(0)).is_err());
}

#[test]
fn a_new_run_that_cannot_start_leaves_no_process_of_the_earlier_one() {
    let (_worker, router) = start("");
    router.signal(Signal::KILL);
    wait_until("a stand-in supervises", || !router.events("supervising").is_empty());

    let mut command = router.setup.command(&["run"]);
    let next = command.env("IRIS_ADMIN_TOKEN", "two words").output().unwrap();
    assert_eq!(next.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&next.stderr).contains("IRIS_ADMIN_TOKEN is not a token"));
    wait_until("nothing listens", || std::net::TcpStream::connect(router.admin_address()).is_err());
}

#[test]
fn upgrades_fail_no_request_and_the_new_process_knows_which_workers_are_down() {
    let worker = Mock::answering(|_| OK);
    let sick = Mock::answering(|_| "HTTP/1.1 500 Sick\r\nContent-Length: 0\r\n\r\n");
    let pool = pool("health.path = '/health'", &[&worker.address, &sick.address]);
    let mut router = Router::start(&format!("tenancy = {{}}\n{}{pool}", listener("http", "")));
    router.put("a", json!({ "hosts": ["a"] }));
    let mut pids = vec![router.serving()];
    let failures = under_load(&[router.address(0)], "a", || {
        for _ in 0..3 {
            let (status, output) = router.setup.run(&["upgrade"]);
            assert_eq!(status, 0, "{output}");
            pids.push(router.serving());
        }
    });
    pids.dedup();
    assert_eq!((failures, pids.len()), (vec![], 4));

    wait_until("the supervisor is the new binary", || router.events("supervising").len() == 3);
    router.signal(Signal::USR2);
    wait_until("the signal has upgraded it", || router.events("supervising").len() == 4);
    assert_eq!(router.put("b", json!({})).status(), 201);
    router.signal(Signal::TERM);
    assert!(router.exit_status().success());
}

#[test]
fn the_old_process_finishes_its_requests_and_stays_if_the_new_one_fails() {
    let (gate, held) = Gate::pair();
    let worker = Mock::answering(move |_| {
        held.pass();
        OK
    });
    let router = Router::before(&worker.address, "");
    let old = router.serving();
    let mut waiting = router.connect();
    waiting.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    worker.await_requests(1);

    router.setup.write("broken", "#!/bin/sh\nexit 7");
    std::fs::set_permissions(router.setup.path("broken"), std::fs::Permissions::from_mode(0o755))
        .unwrap();
    for (binary, reason) in [("broken", "exit status: 7"), ("missing", "cannot be run")] {
        let (status, output) = router.setup.run(&["upgrade", "--binary", binary]);
        assert!(status == 1 && output.contains(reason), "{output}");
        assert_eq!((router.serving(), router.put(binary, json!({})).status()), (old, 201));
    }
    assert_eq!(router.setup.run(&["upgrade"]).0, 0);
    gate.open();
    assert_eq!(waiting.response().field("connection"), Some("close"));
    drop(waiting);
    wait_until("the old process is reaped", || {
        !std::path::Path::new(&format!("/proc/{}", old.as_raw_pid())).exists()
    });
}

#[test]
fn systemd_passes_a_socket_in_and_hears_of_readiness_and_the_stop() {
    let worker = Mock::echoing("");
    let address = unused_address();
    let setup = Setup::new(
        &(listener("http", "").replace("127.0.0.1:0", &address) + &pool("", &[&worker.address])),
    );
    let manager = UnixDatagram::bind(setup.path("notify")).unwrap();
    manager.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    let socket = TcpListener::bind(&address).unwrap();
    let mut early = Peer::connect(socket.local_addr().unwrap());
    let mut command =
        setup.shell("exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec \"$0\" run");
    command.stdin(std::os::fd::OwnedFd::from(socket)).env("NOTIFY_SOCKET", setup.path("notify"));
    let router = setup.launch(command);

    let hear = |expected: &str| {
        let mut words = [0; 256];
        while !manager
            .recv(&mut words)
            .map(|size| String::from_utf8_lossy(&words[..size]).contains(expected))
            .unwrap()
        {}
    };
    hear(&format!("MAINPID={}\nREADY=1", router.supervisor().as_raw_pid()));
    assert_eq!(early.get("a", "/").text(), "a");
    router.crash();
    assert_eq!(router.tenant_of("a"), "a");
    router.signal(Signal::TERM);
    hear("STOPPING=1");
}

#[test]
fn if_the_supervisor_dies_during_an_upgrade_only_the_old_process_stays() {
    let (_worker, router) = start("");
    let old = router.serving();
    let setup = &router.setup;
    mkfifoat(CWD, setup.path("gate"), Mode::RWXU).unwrap();
    setup.write(
        "slow",
        format!("#!/bin/sh\nread _ <gate\nexec {} \"$@\"", env!("CARGO_BIN_EXE_iris")),
    );
    std::fs::set_permissions(setup.path("slow"), std::fs::Permissions::from_mode(0o755)).unwrap();
    std::thread::scope(|scope| {
        let upgrade = scope.spawn(|| setup.run(&["upgrade", "--binary", "slow"]));
        let gate = std::fs::File::options().write(true).open(setup.path("gate")).unwrap();
        router.signal(Signal::KILL);
        assert!(upgrade.join().unwrap().1.contains("the supervisor died"));
        drop(gate);
    });
    wait_until("the new process has given up", || {
        !router.events("stopped").is_empty()
            || router.log().iter().any(|line| line.contains("its supervisor has gone"))
    });
    assert_eq!((router.serving(), setup.run(&["upgrade"]).0), (old, 0));
}
