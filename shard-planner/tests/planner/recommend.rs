use shard_planner::{Goal, Layout, Scheme};

use crate::{Folder, assert_close, number};

#[test]
fn the_recommendation_meets_the_goal_and_no_smaller_layout_does() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..12 {
        let tenants = rng.u64(10..2000);
        let bad = rng.u32(1..3);
        let load = rng.f64() * 15.0 + 0.1;
        let risk = 10f64.powi(-rng.i32(1..4));
        let largest = load * rng.f64() / 3.0;
        let meets = |layers: u32, workers: u32, size: u32| {
            let carries = |workers: u32, load| f64::from(workers) * 0.8 >= load;
            let layout = Layout::new(vec![workers; layers as usize], size).unwrap();
            let loss = || layout.odds(Scheme::Layered, bad, 1).unwrap().total_loss.to_f64();
            carries((layers - 1) * workers, load)
                && carries(layers * (workers - size), load)
                && carries((layers - 1) * size, largest)
                && loss() * (tenants - u64::from(bad)) as f64 <= risk
        };
        let goal = Goal::new(tenants, load, risk).bad_tenants(bad).largest_tenant(largest);
        let best = goal.recommend().unwrap().layout;
        assert!(meets(best.layers().len() as u32, best.layers()[0], best.shard_size()));
        for layers in 2..=4 {
            for workers in 2..best.workers().div_ceil(layers) {
                assert!((1..=workers / 2).all(|size| !meets(layers, workers, size)), "{goal:?}");
            }
        }
    }
}

#[test]
fn it_gives_the_headroom_for_a_lost_layer_and_a_lost_footprint() {
    let report = Folder::new()
        .json("recommend --tenants 1000 --peak-load 300 --worker-capacity 16 --risk 1% --layers 4");
    assert_eq!([&report["workers_per_layer"], &report["shard_size"]], [8, 2]);
    assert_close(number(&report["risk"]), 999.0 / 614_656.0, 1e-14);
    assert_close(number(&report["layer_lost"]["utilization"]), 300.0 / 16.0 / 24.0, 1e-14);
    assert_close(number(&report["layer_lost"]["headroom_needed"]), 1.0 / 3.0, 1e-14);
    assert_close(number(&report["footprint_lost"]["headroom_needed"]), 2.0 / 6.0, 1e-14);
}

#[test]
fn it_says_when_a_fleet_is_too_small() {
    let cases = [
        ("--peak-load 1", "too small for sharding to help", true),
        ("--peak-load 5 --max-workers 6", "too small for sharding to help", false),
        ("--peak-load 5 --max-workers 16", "too small for this target", false),
        ("--peak-load 90 --max-workers 60", "too small to carry this load", false),
        ("--peak-load 5 --max-workers 60", "Use ", true),
    ];
    for (flags, advice, fits) in cases {
        let command = format!("recommend --tenants 100 --worker-capacity 1 --risk 0.001 {flags}");
        let report = Folder::new().json(&command);
        assert!(report["advice"].to_string().contains(advice), "{report}");
        assert_eq!(report["fits"], fits);
    }
}
