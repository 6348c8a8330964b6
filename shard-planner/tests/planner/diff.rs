use serde_json::json;

use crate::audit::footprints;
use crate::{Folder, SEED, assert_close, config, number, tenants};

fn folder(new: &str) -> Folder {
    Folder::new().with("old.toml", config(&[6, 6], &tenants(100))).with("new.toml", new)
}

#[test]
fn a_new_worker_moves_only_the_tenants_that_gain_it() {
    let report = folder(&config(&[6, 7], &tenants(103))).json("diff old.toml new.toml --top 100");
    let gainers = footprints(&[6, 7], 100).iter().filter(|f| f.contains("10.0.1.1:8007")).count();
    assert_eq!(report["tenants_moved"], gainers);
    assert_eq!(report["tenants_by_workers_lost"], json!([100 - gainers, gainers]));
    assert_eq!([&report["workers_added"], &report["tenants_added"]], [1, 3]);
    assert_close(number(&report["traffic_share_moved"]), gainers as f64 / 400.0, 1e-12);
    for change in report["moves"].as_array().unwrap() {
        assert_eq!(
            change["gained"],
            json!([{"pool": "web", "layer": "l1", "id": "10.0.1.1:8007"}])
        );
    }
}

#[test]
fn the_order_of_workers_moves_nobody() {
    let reordered = config(&[6, 6], &tenants(100))
        .replace("\"10.0.0.1:8001-8006\"", "\"10.0.0.1:8004-8006\", \"10.0.0.1:8001-8003\"");
    assert!(folder(&reordered).text("diff old.toml new.toml").contains("No tenant moves."));
}

#[test]
fn a_new_seed_is_pointed_out_but_not_shown() {
    let text = folder(&config(&[6, 6], &tenants(100)).replace(SEED, "another-secret"))
        .text("diff old.toml new.toml");
    assert!(text.contains("The seed differs") && !text.contains("another-secret"), "{text}");
}

#[test]
fn a_pool_that_discovers_its_workers_is_neither_compared_nor_audited() {
    let rest = tenants(3) + "[pools.web.discovery]\ndns.a = 'web.test:80'";
    let folder = folder(&config(&[], &rest));
    folder.assert_refused("diff old.toml new.toml", "discovers its workers");
    folder.assert_refused("audit --config new.toml", "discovers its workers");
}
