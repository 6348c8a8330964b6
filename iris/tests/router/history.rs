//! What the log and the lists of events keep.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Mock, OK, Router, Setup, listener, pool, wait_until};

#[test]
fn events_and_incidents_outlast_an_upgrade_a_stop_and_a_kill() {
    let worker = Mock::answering(|_| "");
    let hook = Mock::answering(|_| OK);
    let webhook = format!("events.webhook = 'http://{}/'\n", hook.address);
    let router = Router::start(&(webhook + &listener("http", "") + &pool("", &[&worker.address])));
    router.get("a", "/deadly");
    hook.await_requests(1);
    let history = |router: &Router| (router.api("/v1/events"), router.api("/v1/incidents"));
    let first = history(&router);
    assert_eq!(first.1["incidents"][0]["requests"][0]["pattern"], "GET /deadly");

    assert_eq!(router.setup.run(&["upgrade"]).0, 0);
    wait_until("the old process has gone", || router.events("serving").len() == 2);
    assert_eq!(history(&router), first);

    let router = router.stop().start();
    assert_eq!(history(&router), first);
    router.admin("POST", "/v1/tenants/b/quarantine");
    hook.await_requests(2);
    let posted: Vec<_> = hook.requests().iter().map(|post| post.json()["id"].take()).collect();
    assert_eq!(posted, [1, 2], "ids go on, and nothing is posted twice");

    let saved = router.setup.path("state/events.json");
    wait_until("it is saved", || {
        fs::read_to_string(&saved).unwrap().contains("tenant_quarantined")
    });
    assert_eq!(router.kill().start().event_kinds(), ["worker_crashed", "tenant_quarantined"]);
}

/// Every later release must pass this with the text unchanged.
#[test]
fn saved_events_open_without_those_of_unknown_kinds_and_never_stop_a_start() {
    let event =
        |id, kind| json!({"id": id, "time": "2026-01-02T03:04:05.000Z", "kind": kind, "text": "x"});
    let saved = json!({"version": 1, "events": [event(7, "worker_up"), event(8, "of_a_later_release")], "incidents": []});
    let worker = Mock::answering(|_| OK);
    for (content, events) in
        [(saved.to_string(), json!([event(7, "worker_up")])), ("{\"vers".to_owned(), json!([]))]
    {
        let setup = Setup::new(&(listener("http", "") + &pool("", &[&worker.address])));
        assert_eq!(
            setup.file("state/events.json", content).start().api("/v1/events")["events"],
            events
        );
    }
}

#[test]
fn failed_attempts_and_changes_by_the_api_are_logged_with_their_cause() {
    let worker = Mock::answering(|_| "HTTP/1.1 200 OK\r\nBad Name: x\r\n\r\n");
    let router = Router::before(&worker.address, "");
    assert_eq!(router.get("a", "/items/7").refusal(), (502, "bad_response"));
    wait_until("it is logged", || !router.events("an attempt failed").is_empty());
    let line = &router.events("an attempt failed")[0];
    assert_eq!(
        ["address", "pattern", "cause"].map(|key| line[key].clone()),
        [
            &*worker.address,
            "GET /items/*",
            "its response is invalid: invalid or folded header name"
        ]
        .map(Value::from)
    );

    router.put("acme", json!({"hosts": ["acme.test"]}));
    wait_until("that is logged", || {
        router.log().iter().any(|line| line.contains("by the API") && line.contains("acme"))
    });
}
