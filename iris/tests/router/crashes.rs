//! What becomes of changes that have not baked when the serving process dies.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Mock, Router, Setup, listener, pool, wait_until};

fn start(top: &str) -> (Mock, Router) {
    let worker = Mock::echoing("");
    let top = format!(
        "reload.bake = '1h'\nreload.watch = false\ntenants.filed.hosts = ['filed']\n{top}\n"
    );
    let router = Router::start(&(top + &listener("http", "") + &pool("", &[&worker.address])));
    (worker, router)
}

fn sign_up(router: &Router, name: &str) {
    assert_eq!(router.put(name, json!({ "hosts": [name] })).status(), 201);
}

fn edit(router: &Router, old: &str, new: &str) {
    let text = std::fs::read_to_string(router.setup.path("iris.toml")).unwrap();
    router.setup.write("iris.toml", text.replace(old, new));
    router.reload();
}

/// Aborts the serving process whenever `is_deadly` holds, until a change is found guilty.
fn crash_while(router: &Router, is_deadly: impl Fn() -> bool) {
    wait_until("a change is held", || {
        let is_found = router.event_kinds().contains(&"change_held".into());
        if !is_found && is_deadly() {
            router.end_serving(Signal::ABORT);
        }
        is_found
    });
}

#[test]
fn kills_from_outside_and_a_single_crash_undo_nothing() {
    let (_worker, mut router) = start("");
    sign_up(&router, "new");
    edit(&router, "['filed']", "['moved']");
    for signal in [Signal::KILL, Signal::KILL, Signal::ABORT, Signal::KILL, Signal::ALARM] {
        router.end_serving(signal);
    }
    for _ in 0..5 {
        router = router.kill().start();
    }
    assert_eq!(["new", "moved"].map(|host| router.tenant_of(host)), ["new", "filed"]);
    assert_eq!(router.config()["generation"], 3);
}

#[test]
fn the_one_guilty_tenant_is_held_and_all_other_changes_stay() {
    let (_worker, router) = start("");
    ["gone", "first"].into_iter().for_each(|name| sign_up(&router, name));
    let lines = ["a", "bad", "c"].map(|name| json!({ "name": name, "hosts": [name] }).to_string());
    router.send_admin("POST", "/v1/tenants", &lines.join("\n"));
    edit(&router, "['filed']", "['moved']");
    router.admin("DELETE", "/v1/tenants/gone");
    sign_up(&router, "last");

    crash_while(&router, || {
        assert_eq!(router.tenant_of("gone"), "421");
        router.tenant_of("bad") == "bad"
    });
    let router = router.stop().start();
    let served =
        || ["first", "a", "bad", "c", "moved", "last", "gone"].map(|host| router.tenant_of(host));
    assert_eq!(served(), ["first", "a", "421", "c", "filed", "last", "421"]);
    assert_eq!(router.config()["held"], json!(["bad"]));
    assert!(router.setup.run(&["tenants", "export"]).1.contains(r#""name":"bad""#));

    assert_eq!(router.setup.run(&["reload", "--force"]).0, 0);
    assert_eq!(
        (router.tenant_of("bad"), router.config()["held"].take()),
        ("bad".into(), json!([]))
    );
}

#[test]
fn a_guilty_edit_of_a_tenant_leaves_its_signup() {
    let (_worker, router) = start("");
    sign_up(&router, "acme");
    router.put("acme", json!({ "hosts": ["acme", "deadly"] }));
    crash_while(&router, || router.tenant_of("deadly") == "acme");
    assert_eq!(["acme", "deadly"].map(|host| router.tenant_of(host)), ["acme", "421"]);
}

#[test]
fn guilty_settings_are_held_without_bringing_back_the_token_that_they_revoked() {
    let (_worker, router) = start("");
    let revoked = std::fs::read_to_string(router.setup.path("state/admin.token")).unwrap();
    router.setup.write("new.token", "new");
    let deadly = "admin.token_file = 'new.token'\nrules = [{ name = 'deadly', path = '/deadly' }]\nreload.watch";
    edit(&router, "reload.watch", deadly);
    // The test's client reads its token here.
    router.setup.write("state/admin.token", "new");
    sign_up(&router, "later");

    crash_while(&router, || router.get("filed", "/deadly").status() == 403);
    router.reload();
    assert_eq!(
        (router.get("later", "/deadly").status(), router.config()["held"].take()),
        (200, json!(["the main file"]))
    );
    let serving = router.serving();
    router.setup.write("state/admin.token", revoked);
    rustix::process::kill_process(serving, Signal::KILL).unwrap();
    wait_until("the next process answers", || router.send_admin("GET", "/live", "").is_some());
    assert_eq!(router.admin("GET", "/v1/config").status(), 401);
}

#[test]
fn a_write_during_the_search_is_never_overruled_by_it() {
    let (_worker, router) = start("");
    ["a", "b", "removed", "changed"].into_iter().for_each(|name| sign_up(&router, name));
    (0..2).for_each(|_| router.end_serving(Signal::ABORT));
    assert_eq!(router.admin("DELETE", "/v1/tenants/removed").status(), 200);
    assert_eq!(router.setup.run(&["tenants", "add", "changed", "--host", "more"]).0, 0);

    wait_until("nothing is held", || router.config()["held"] == json!([]));
    let served = ["a", "b", "removed", "changed", "more"].map(|host| router.tenant_of(host));
    assert_eq!(served, ["a", "b", "421", "changed", "changed"]);
}

#[test]
fn crashes_that_no_change_causes_leave_all_in_force() {
    let (_worker, router) = start("");
    ["a", "b"].into_iter().for_each(|name| sign_up(&router, name));
    while !router.event_kinds().contains(&"changes_cleared".into()) {
        router.end_serving(Signal::ABORT);
    }
    (0..3).for_each(|_| router.end_serving(Signal::ABORT));
    assert_eq!(["a", "b"].map(|host| router.tenant_of(host)), ["a", "b"]);
    assert_eq!(router.config()["held"], json!([]));
}

/// The test sends no signal: with the new limit, uploads take more memory than the process may have.
#[test]
fn a_change_that_really_crashes_the_router_is_held_without_help() {
    let worker = Mock::new(|mut peer| drop(std::io::copy(&mut peer.io, &mut std::io::sink())));
    let top =
        "reload.bake = '1h'\nreload.watch = false\nlimits.body_buffer = '64KiB'\ntenancy = {}\n";
    let setup =
        Setup::new(&(top.to_owned() + &listener("http", "") + &pool("", &[&worker.address])));
    let command = setup.shell("ulimit -S -d 131072 && ulimit -c 0 && exec \"$0\" run");
    let router = setup.launch(command).ready();
    sign_up(&router, "before");
    edit(&router, "'64KiB'", "'64MiB'");
    sign_up(&router, "after");

    let block = vec![0; 50_000_000];
    wait_until("the change is held", || {
        let _unfinished = [(); 4].map(|()| {
            let mut client = router.connect();
            client.try_send("POST / HTTP/1.1\r\nHost: before\r\nContent-Length: 60000000\r\n\r\n");
            client.try_send(&block);
            client
        });
        router.log().iter().any(|line| line.contains("change_held"))
    });
    assert!(router.log().iter().any(|line| line.contains("memory allocation")));
    assert_eq!(router.config()["held"], json!(["the main file"]));
    assert_eq!(router.config()["tenants"], 2);
}
