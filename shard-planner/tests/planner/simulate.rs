//! Faults played against the core.

use iris_core::sim::{Fault, Scenario};
use serde_json::json;

use crate::{Folder, assert_close, number};

#[test]
fn the_defaults_are_the_drills_and_each_seed_is_a_run() {
    let report = Folder::new().json("simulate poison --seed 4 --seeds 3");
    let mut shares = Vec::new();
    for (run, seed) in report["runs"].as_array().expect("runs").iter().zip(4..) {
        let fault = Fault::named("poison").expect("a known fault");
        let outcome = Scenario { seed, fault, ..Scenario::default() }.simulate();
        assert_eq!(run["seed"], seed);
        assert_eq!(run["failed"], outcome.counts.others_failed);
        assert_eq!(run["harms"], outcome.harms);
        assert_eq!(run["quarantined"], run["bad_tenants"]);
        shares.push(outcome.counts.failed_share());
    }
    shares.sort_by(f64::total_cmp);
    assert_eq!(shares.len(), 3);
    assert_close(number(&report["failed_share"]), shares[1], 1e-12);
}

#[test]
fn flags_shape_the_fleet_the_traffic_and_the_fault() {
    let folder = Folder::new();
    let report = folder.json(
        "simulate hog --bad-tenants 2 --fault-rate 10 --layers 2 --workers 5 --worker-capacity 10 \
         --routers 2 --tenants 5000 --load 200 --service 50ms --exponential --duration 30s",
    );
    let run = &report["runs"][0];
    assert_close(number(&report["utilization"]), 0.1, 1e-12);
    assert_close(number(&run["requests"]), 200.0 * 30.0, 0.05);
    assert_close(number(&run["p99_seconds"]["fault"]), 0.05 * 100f64.ln(), 0.15);
    assert_eq!(run["bad_tenants"].as_array().map(Vec::len), Some(2));
    let crashes = folder.json("simulate random-crashes --fault-rate 0.5 --duration 10s");
    assert_eq!(crashes["runs"][0]["harms"], 5);
}

#[test]
fn a_verdict_is_given_as_its_subject() {
    let export = "GET /reports/*/export";
    let cases = [
        ("bad-endpoint", "pattern", Some("t2"), Some(export), None, "/export of tenant t2"),
        ("shared-endpoint", "pattern", None, Some(export), None, "pattern GET /reports/*/export"),
        ("stranger", "client", None, None, Some("127.0.9.9"), "client 127.0.9.9"),
        ("wide-poison", "tenant", Some("t94"), None, None, "tenant t94"),
    ];
    let folder = Folder::new();
    for (fault, kind, tenant, pattern, client, text) in cases {
        let run = &folder.json(&format!("simulate {fault}"))["runs"][0];
        let verdict = json!({"kind": kind, "tenant": tenant, "pattern": pattern, "client": client, "guilty": true});
        assert_eq!(run["verdicts"].as_array().and_then(|all| all.last()), Some(&verdict));
        assert_eq!(run["quarantined"], json!(Vec::from_iter(tenant)));
        assert!(folder.run(&format!("simulate {fault}")).stdout.contains(text), "{fault}");
    }
}

#[test]
fn with_prefork_a_crash_costs_other_tenants_nothing() {
    let folder = Folder::new();
    let [whole, prefork] = ["", " --prefork"]
        .map(|flag| folder.json(&format!("simulate stranger --fault-rate 50{flag}")));
    assert!(number(&whole["failed_share"]) > 0.0);
    assert_eq!(number(&prefork["failed_share"]), 0.0);
    assert!(number(&prefork["runs"][0]["alarms"]) >= 3.0);
}

#[test]
fn every_fault_runs_on_the_smallest_fleet_and_draws_no_bar_into_a_pipe() {
    let folder = Folder::new();
    for (fault, _) in Fault::NAMED {
        let fleet = "--layers 1 --workers 1 --shard-size 1 --worker-capacity 1 --load 1";
        let run = folder.run(&format!("simulate {fault} {fleet} --html report.html"));
        assert_eq!((run.status, run.stderr.as_str()), (Some(0), ""), "{fault}");
        let page = std::fs::read_to_string(folder.0.path().join("report.html")).expect("a page");
        assert!(page.contains(fault) && page.contains("<svg"));
    }
}

#[test]
fn the_advice_names_what_limits_the_layout() {
    let cases = [
        ("poison", "This layout holds"),
        ("poison", "Every bad tenant was quarantined, and nobody else"),
        ("poison --fault-rate 0.001", "In 1 of 1 run a bad tenant had no verdict"),
        ("bad-endpoint", "No verdict took a whole tenant"),
        ("stranger", "The harmful requests were quarantined, and no others"),
        ("stranger --fault-rate 0.001", "the harmful requests had no verdict"),
        ("failing-worker", "must fail several tenants"),
        ("layer-lost --load 1200", "needs 93.8% of all slots"),
        ("layer-lost --layers 1 --workers 32", "the only layer"),
        ("none --layers 1 --workers 32 --shard-size 1", "The busiest tenant needs"),
        ("poison --layers 2 --workers 4 --load 100", "share too many of their workers"),
        ("none --load 0.001", "No other tenant sent a request"),
    ];
    for (arguments, advice) in cases {
        let report = Folder::new().json(&format!("simulate {arguments}"));
        assert!(report["advice"].as_str().is_some_and(|text| text.contains(advice)), "{report}");
    }
}

#[test]
fn impossible_input_is_refused_before_anything_runs() {
    let cases = [
        ("poisson", "similar value exists"),
        ("poison --layers 0", "layers cannot be 0"),
        ("poison --workers 18446744073709551615", "workers in a layer cannot be"),
        ("poison --layers 1000 --workers 1000", "workers in all layers cannot be"),
        ("poison --shard-size 9", "shard size cannot be 9"),
        ("poison --worker-capacity 0", "capacity cannot be 0"),
        ("poison --routers 0", "routers cannot be 0"),
        ("poison --tenants 0", "tenants cannot be 0"),
        ("three-hogs --tenants 3", "no tenant to protect"),
        ("poison --bad-tenants 0", "bad tenants cannot be 0"),
        ("poison --load NaN", "load cannot be NaN"),
        ("poison --fault-rate inf", "rate cannot be inf"),
        ("random-crashes --fault-rate 0", "crashes a second cannot be 0"),
        ("poison --service 0s", "service cannot be 0"),
        ("poison --duration 100years", "fault cannot be"),
        ("poison --duration 15", "--duration"),
        ("poison --seeds 0", "seeds cannot be 0"),
        ("layer-lost --bad-tenants 2", "takes no --bad-tenants"),
        ("stranger --bad-tenants 2", "takes no --bad-tenants"),
        ("bad-endpoint --tenants 1", "no tenant to protect"),
        ("long-polls --fault-rate 0", "rate cannot be 0"),
        ("layer-lost --fault-rate 2", "takes no --fault-rate"),
        ("none --load 1000000 --duration 1h", "GiB of memory"),
        ("hog --bad-tenants 100 --fault-rate 1000000", "GiB of memory"),
        ("none --layers 1000 --tenants 1000000 --load 50000", "GiB of memory"),
    ];
    for (arguments, message) in cases {
        Folder::new().assert_refused(&format!("simulate {arguments}"), message);
    }
}

#[test]
fn a_config_gives_the_pool_and_its_settings() {
    let with = |keys: &str| {
        let config = crate::config(&[4, 3], &format!("[pools.web]\n{keys}"));
        Folder::new().with("iris.toml", config)
    };
    let text = with("").text("simulate none --config iris.toml --duration 1s");
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(
        words.contains("2 layers of up to 4 workers with 16 slots that routers must learn"),
        "{text}"
    );

    let verdicts = |keys| {
        let report = with(keys).json("simulate poison --config iris.toml --duration 5s");
        report["runs"][0]["verdicts"].as_array().expect("a list").len()
    };
    assert_eq!((verdicts("worker_capacity = 8"), verdicts("quarantine.mode = 'off'")), (1, 0));

    let folder = with("shard_size = 1");
    assert_eq!(
        folder.json("odds --config iris.toml"),
        folder.json("odds --workers 4,3 --shard-size 1")
    );
    folder.assert_refused("odds --config iris.toml --pool api", "there is no pool");
}
