//! Audits against the router's placement, recomputed the slow way.

use std::collections::BTreeSet;

use iris_core::{Placement, Strategy};
use serde_json::{Value, json};

use crate::{Folder, SEED, assert_close, config, number, tenants};

/// The worker ids of `t0`, `t1` and so on under [`config`].
pub(crate) fn footprints(layers: &[u32], tenants: usize) -> Vec<BTreeSet<String>> {
    let names: Vec<_> = (0..layers.len()).map(|n| format!("l{n}")).collect();
    let ids = |(n, &workers)| (1..=workers).map(|w| format!("10.0.{n}.1:{}", 8000 + w)).collect();
    let ids: Vec<Vec<_>> = layers.iter().enumerate().map(ids).collect();
    let borrowed = ids.iter().map(|ids| ids.iter().map(String::as_str).collect());
    let placement =
        Placement::new(SEED, Strategy::Shuffle, names.iter().map(String::as_str).zip(borrowed));
    let ids = ids.concat();
    let footprint =
        |n| placement.footprint(&format!("t{n}"), 2).into_iter().map(|w| ids[w].clone());
    (0..tenants).map(|n| footprint(n).collect()).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}

#[test]
fn the_hottest_workers_and_closest_pairs_are_the_real_ones() {
    let placed = footprints(&[6, 5, 4], 80);
    let traffic: String = (0..80).map(|n| format!("t{n},{}\n", n * n)).collect();
    let folder = Folder::new()
        .with("iris.toml", config(&[6, 5, 4], &tenants(80)))
        .with("t.csv", format!("tenant,traffic\n{traffic}"));
    let pool = &folder.json("audit --traffic t.csv --top 15")["pools"][0];

    let workers = list(&pool["hottest_workers"]);
    assert!(workers.is_sorted_by(|a, b| number(&a["load"]) >= number(&b["load"])));
    assert_close(workers.iter().map(|worker| number(&worker["load"])).sum(), 15.0, 1e-12);
    for worker in workers {
        let users = (0..80).filter(|&n| placed[n].contains(worker["id"].as_str().unwrap()));
        assert_eq!(worker["tenants"], users.clone().count());
        assert_close(number(&worker["traffic"]), users.map(|n| (n * n) as f64 / 6.0).sum(), 1e-12);
    }

    let shared = |a: usize, b: usize| placed[a].intersection(&placed[b]).count();
    let mut all: Vec<_> = (0..80).flat_map(|a| (0..a).map(move |b| shared(a, b))).collect();
    all.sort_unstable_by(|a, b| b.cmp(a));
    let pairs = list(&pool["entanglement"]["pairs"]);
    assert_eq!(pairs.len(), 15);
    for (pair, expected) in pairs.iter().zip(all) {
        let tenant = |n: usize| pair["tenants"][n].as_str().unwrap()[1..].parse().unwrap();
        assert_eq!(pair["shared_workers"], expected);
        assert_eq!(shared(tenant(0), tenant(1)), expected);
    }
}

#[test]
fn an_outage_hurts_the_tenants_on_the_failed_workers() {
    let placed = footprints(&[4, 4], 200);
    let folder = Folder::new().with("iris.toml", config(&[4, 4], &tenants(200)));
    let check = |flags: &str, culprit: Option<usize>, is_down: &dyn Fn(&String) -> bool| {
        let outage = &folder.json(&format!("audit {flags}"))["pools"][0]["outage"];
        let others = (0..200).filter(|&n| Some(n) != culprit).map(|n| &placed[n]);
        let down = others.clone().filter(|workers| workers.iter().all(is_down)).count();
        assert_eq!(outage["tenants_hit"], others.filter(|w| w.iter().any(is_down)).count());
        assert_eq!(outage["tenants_down"], down);
        assert_close(number(&outage["traffic_share_down"]), down as f64 / 200.0, 1e-12);
    };
    check("--fail-tenant T7.example.com", Some(7), &|id| placed[7].contains(id));
    check("--fail-worker 10.0.1.1:8002", None, &|id| id == "10.0.1.1:8002");
    check("--fail-layer l0", None, &|id| id.starts_with("10.0.0."));
    let either = |id: &String| id.starts_with("10.0.0.") || placed[3].contains(id);
    check("--fail-layer l0 --fail-tenant t3", Some(3), &either);
}

#[test]
fn tenants_keep_their_own_pool_and_shard_size() {
    let rest = "[pools.api.layers]\na = [\"10.1.0.1:1-6\"]\n\
                [tenants.big]\npool = \"api\"\nshard_size = 5\n[tenants.small]\n";
    let report = Folder::new().with("iris.toml", config(&[4, 4], rest)).json("audit");
    let summary = |p: &Value| json!([p["name"], p["tenants"], p["outage"]["workers_down"]]);
    let pools: Vec<_> = list(&report["pools"]).iter().map(summary).collect();
    assert_eq!(pools, [json!(["api", 1, 5]), json!(["web", 1, 4])]);
}

#[test]
fn tenants_from_a_pattern_are_placed_like_listed_ones() {
    let hosts: String = (0..30).map(|n| format!("t{n}.example.com,1\n")).collect();
    let folder = Folder::new()
        .with("listed.toml", config(&[6, 6], &tenants(30)))
        .with("iris.toml", config(&[6, 6], "[tenancy]\npatterns = [\"{tenant}.example.com\"]"))
        .with("t.csv", format!("host,requests\n{hosts}"));
    assert_eq!(folder.json("audit --traffic t.csv"), folder.json("audit --config listed.toml"));
}

#[test]
fn unknown_hosts_become_the_tenants_that_the_router_makes_of_them() {
    for (unknown, tenants) in [("reject", 1), ("shared", 2), ("by-host", 3)] {
        let tenancy =
            format!("[tenancy]\npatterns = [\"{{tenant}}.app.test\"]\nunknown = \"{unknown}\"");
        let folder = Folder::new()
            .with("iris.toml", config(&[4], &tenancy))
            .with("t.csv", "tenant,traffic\nacme,1\na.other.test,1\nb.other.test,1\n");
        assert_eq!(folder.json("audit --traffic t.csv")["pools"][0]["tenants"], tenants);
    }
}
