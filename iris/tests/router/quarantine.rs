//! Verdicts and operators' commands: what they do to traffic, and that they last.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::support::{
    Mock, OK, Peer, Router, Sample, Setup, listener, pool, unused_address, wait_until,
};

const BY_HOST: &str = "[tenancy]\nunknown = 'by-host'\n";

fn names(router: &Router, state: &str) -> Vec<Value> {
    let page = router.api(&format!("/v1/tenants?state={state}"));
    page["tenants"].as_array().unwrap().iter().map(|tenant| tenant["name"].clone()).collect()
}

fn kinds(router: &Router, tenant: &str) -> Vec<String> {
    let events = router.api("/v1/events")["events"].take();
    let own = events.as_array().unwrap().iter().filter(|event| event["tenant"] == tenant);
    own.map(|event| event["kind"].as_str().unwrap().to_owned()).collect()
}

fn served_by(router: &Router, host: &str) -> BTreeSet<String> {
    (0..40).map(|_| router.get(host, "/").json()["worker"].as_str().unwrap().to_owned()).collect()
}

/// Thirty-two workers that serve one request at a time. As under gunicorn, a crash drops the
/// connection and the socket stays open.
fn supervised_fleet(pool_keys: &str) -> (Vec<Mock>, Router) {
    let start =
        |_| Mock::answering(|request| if request.start().contains("?poison") { "" } else { OK });
    let workers: Vec<_> = (0..32).map(start).collect();
    let mut config =
        listener("http", "") + BY_HOST + "[pools.web]\nworker_capacity = 1\n" + pool_keys;
    for (n, layer) in workers.chunks(8).enumerate() {
        config +=
            &format!("\nlayers.l{n} = {:?}", layer.iter().map(|w| &w.address).collect::<Vec<_>>());
    }
    let router = Router::start(&config);
    (workers, router)
}

/// Sends other tenants' requests, all of which must succeed, and poison now and then. That has ever new
/// paths, and comes from the same address as all else, so only its tenant can explain it.
fn poison_until(router: &Router, kind: &str) {
    let mut client = router.connect();
    let mut rng = fastrand::Rng::with_seed(1);
    wait_until(&format!("the tenant is {kind}"), || {
        (0..60).for_each(|n| assert_eq!(client.get(&format!("t{n}"), "/").status(), 200));
        let page: String = (0..8).map(|_| rng.lowercase()).collect();
        client.send(format!("POST /{page}?poison HTTP/1.1\r\nHost: bad\r\n\r\n")).response();
        kinds(router, "bad").iter().any(|found| found == kind)
    });
}

#[test]
fn a_poison_tenant_is_named_barred_and_still_quarantined_after_a_restart() {
    let (_workers, router) = supervised_fleet("");
    poison_until(&router, "tenant_barred");
    assert_eq!(names(&router, "quarantined"), ["bad"]);
    assert_eq!(router.get("bad", "/").refusal(), (429, "quarantined"));
    assert_eq!(router.metric("iris_tenants_accused{state=\"quarantined\"}"), 1);
    assert!(router.setup.run(&["status"]).1.contains("tenant bad  quarantined"));

    let saved = router.setup.path("state/verdicts.json");
    wait_until("the verdict is saved", || {
        fs::read_to_string(&saved).is_ok_and(|text| text.contains("\"bad\""))
    });
    let router = router.kill().start();
    let (status, told) = router.setup.run(&["explain", "bad"]);
    for words in ["bad is quarantined", "kept here", "crashed with", "a verdict needs"] {
        assert!(status == 0 && told.contains(words), "{told}");
    }
    assert_eq!(router.setup.json(&["release", "bad"])["state"], "normal");
    assert_eq!(names(&router.kill().start(), "quarantined"), [""; 0]);
}

#[test]
fn a_pool_that_observes_names_the_culprit_and_restrains_nobody() {
    let (_workers, router) = supervised_fleet("quarantine.mode = 'observe'");
    poison_until(&router, "tenant_spared");
    assert_eq!(router.get("bad", "/").status(), 200);
    let footprint = router.api("/v1/tenants/bad")["workers"].take();
    assert!(footprint.as_array().unwrap().iter().all(|worker| worker["pinned"] == false));
    assert!(
        router
            .setup
            .run(&["explain", "bad"])
            .1
            .contains("would be quarantined, but the pool only observes")
    );
}

#[test]
fn an_operator_confines_a_tenant_to_one_worker_which_others_avoid() {
    let workers = [(); 2].map(|()| Sample::start());
    // With pooled connections, a quiet tenant would keep to one worker by itself.
    let pool = pool("timeouts.idle = '0s'", &[&workers[0].address, &workers[1].address]);
    let router = Router::start(&(listener("http", "") + BY_HOST + &pool));
    assert_eq!(router.setup.json(&["quarantine", "Bad.Test."])["manual"], true);
    let bad = served_by(&router, "bad.test");
    let other = served_by(&router, "other");
    assert!(bad.len() == 1 && bad.is_disjoint(&other));

    assert_eq!(router.setup.run(&["quarantine", "bad.test", "--for", "50ms"]).0, 0);
    wait_until("it ends", || {
        kinds(&router, "bad.test")
            == ["tenant_quarantined", "tenant_quarantined", "tenant_released"]
    });
    assert_eq!(served_by(&router, "bad.test").len(), 2);
}

#[test]
fn only_tenants_that_are_normal_get_the_fallback_pool_and_only_the_quarantined_get_theirs() {
    let [mut home, standby, jail] = [(); 3].map(|()| Sample::at(&unused_address(), &[]));
    let others = format!(
        "[pools]\nstandby.layers.a = ['{}']\njail.layers.a = ['{}']\n",
        standby.address, jail.address
    );
    let start = |keys| {
        Router::start(
            &(listener("http", "pool = 'web'") + BY_HOST + &others + &pool(keys, &[&home.address])),
        )
    };
    let router = start("fallback_pool = 'standby'\nquarantine_pool = 'jail'");
    let jailless = start("fallback_pool = 'standby'");
    for router in [&router, &jailless] {
        assert_eq!(router.admin("POST", "/v1/tenants/bad/quarantine").status(), 200);
        assert_eq!(served_by(router, "good"), [home.address.clone()].into());
    }
    assert_eq!(served_by(&router, "bad"), [jail.address.clone()].into());
    home.kill();
    assert_eq!(served_by(&router, "good"), [standby.address.clone()].into());
    assert_eq!(served_by(&jailless, "good"), [standby.address.clone()].into());
    assert_eq!(jailless.get("bad", "/").refusal(), (503, "no_live_worker"));
}

#[test]
fn drain_refuses_a_tenants_last_live_worker_unless_forced_and_outlasts_a_restart() {
    let workers = [(); 2].map(|()| Sample::start());
    let [first, second] = workers.each_ref().map(|worker| worker.address.as_str());
    let router = Router::start(
        &(listener("http", "") + "[tenants.acme]\nhosts = ['a']\n" + &pool("", &[first, second])),
    );
    assert_eq!(router.setup.json(&["drain", first])["workers"][0]["state"], "drained");
    let router = router.kill().start();
    assert_eq!(served_by(&router, "a"), [second.to_owned()].into());

    let (status, told) = router.setup.run(&["drain", "--layer", "l1"]);
    assert!(status == 1 && told.contains("last live worker of: acme"), "{told}");
    assert_eq!(router.setup.run(&["drain", "--layer", "l1", "--force"]).0, 0);
    assert_eq!(router.get("a", "/").refusal(), (503, "no_live_worker"));
    assert_eq!(router.setup.run(&["undrain", first]).0, 0);
    assert_eq!(served_by(&router, "a"), [first.to_owned()].into());
}

#[test]
fn commands_need_the_token_the_right_method_and_a_real_subject() {
    let router = Router::start(
        &(listener("http", "")
            + "[tenants.acme]\nhosts = ['a.test']\n"
            + &pool("", &[&unused_address()])),
    );
    let command = "POST /v1/tenants/acme/quarantine HTTP/1.1\r\nHost: a\r\n\r\n";
    assert_eq!(Peer::connect(router.admin_address()).send(command).response().status(), 401);
    for (method, path, status) in [
        ("GET", "/v1/tenants/acme/quarantine", 405),
        ("POST", "/v1/tenants/acme/quarantine?for=ever", 400),
        ("POST", "/v1/tenants/acne/quarantine", 404),
        ("POST", "/v1/workers/*/drain", 404),
    ] {
        assert_eq!(router.admin(method, path).status(), status, "{path}");
    }
    assert!(router.setup.run(&["explain", "a.test"]).1.contains("is a host of tenant \"acme\""));
    assert_eq!(names(&router, "normal"), ["acme"]);
}

fn with_saved(content: &str) -> Router {
    let worker = |id| format!("{{ id = '{id}', address = '{}' }}", unused_address());
    let setup = Setup::new(&format!(
        "{}[pools.web.layers]\nl0 = [{}, {}]",
        listener("http", ""),
        worker("w0"),
        worker("w1")
    ));
    fs::create_dir(setup.path("state")).unwrap();
    setup.file("state/verdicts.json", content).start()
}

/// Every later release must pass this with the fixture unchanged.
#[test]
fn verdicts_saved_in_version_1_open_whole() {
    let text = include_str!("../fixtures/verdicts-v1.json");
    let router = with_saved(text);
    let saved = serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(
        (names(&router, "quarantined"), names(&router, "probation")),
        (vec!["found".into(), "ordered".into()], vec!["reformed".into()])
    );
    assert_eq!(router.api("/v1/tenants/found")["evidence"], saved["verdicts"][0]["evidence"]);
    assert_eq!(router.api("/v1/tenants/ordered")["state_until"], saved["verdicts"][1]["expires"]);
    assert_eq!(router.worker(1)["state"], "drained");
}

#[test]
fn saved_verdicts_that_cannot_be_read_are_kept_aside_and_reported() {
    for content in
        ["{\"version\": 1, \"verd", "{\"version\": 99, \"verdicts\": [], \"drained\": []}"]
    {
        let router = with_saved(content);
        let report = &router.events("starting without the saved quarantines and drains")[0];
        assert_eq!(
            fs::read_to_string(router.setup.path(report["kept"].as_str().unwrap())).unwrap(),
            content
        );
    }
}

#[test]
fn the_webhook_gets_each_event_even_if_it_fails_at_first() {
    let failed = std::sync::atomic::AtomicBool::new(false);
    let worker = Sample::start();
    let hook = Mock::answering(move |_| {
        if failed.swap(true, std::sync::atomic::Ordering::SeqCst) { OK } else { "" }
    });
    let config = format!("events.webhook = 'http://{}/hook?key=1'\n", hook.address);
    let router = Router::start(&(config + &listener("http", "") + &pool("", &[&worker.address])));
    for command in ["quarantine", "release"] {
        router.setup.run(&[command, "bad"]);
    }
    hook.await_requests(3);
    let posts = hook.requests();
    assert_eq!(
        posts.iter().map(|post| post.json()["kind"].take()).collect::<Vec<_>>(),
        ["tenant_quarantined", "tenant_quarantined", "tenant_released"]
    );
    assert_eq!(
        (posts[2].start(), &posts[2].json()),
        ("POST /hook?key=1 HTTP/1.1", &router.api("/v1/events?after=1")["events"][0])
    );
}
