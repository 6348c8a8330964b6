//! The odds against published figures, closed forms and complete enumeration.

use shard_planner::{Layout, Scheme};

use crate::{Folder, assert_close, number};

#[test]
fn one_layer_reproduces_the_kubernetes_flow_control_table() {
    let published =
        [(1, 2.25929199850899e-10), (4, 0.0004886697053040446), (16, 0.35935114681123076)];
    for (bad, loss) in published {
        let report = Folder::new()
            .json(&format!("odds --layers 1 --workers 64 --shard-size 8 --bad-tenants {bad}"));
        assert_close(number(&report["total_loss"]), loss, 1e-14);
        assert_close(number(&report["overlap"][8]), loss, 1e-14);
        assert_close(number(&report["schemes"]["flat"]["total_loss"]), loss, 1e-14);
    }
}

#[test]
fn one_layer_reproduces_the_overlaps_of_grafana_mimir() {
    let overlap = Layout::new([50], 4).unwrap().overlap(1).unwrap();
    let rounded = (overlap.iter().zip([0, 0, 1, 2, 4]))
        .map(|(chance, decimals)| format!("{:.decimals$}", chance.to_f64() * 100.0));
    assert_eq!(rounded.collect::<Vec<_>>(), ["71", "26", "2.7", "0.08", "0.0004"]);
}

#[test]
fn one_layer_reproduces_the_number_of_route_53_shards() {
    let command = "odds --workers 2048 --shard-size 4";
    assert_eq!(Folder::new().json(command)["total_loss_fraction"], "1/730862190080");
    assert!(Folder::new().text(command).contains("730,862,190,080"));
}

/// Every footprint, as a set of bits.
fn footprints(layers: &[u32], shard_size: u32) -> Vec<u32> {
    layers.iter().fold(vec![0], |so_far, &workers| {
        let shards = (0..1u32 << workers).filter(|s| s.count_ones() == shard_size.min(workers));
        shards.flat_map(|shard| so_far.iter().map(move |rest| rest << workers | shard)).collect()
    })
}

#[test]
fn small_layouts_agree_with_counting_every_case() {
    for (layers, shard_size) in [(&[5, 3][..], 2), (&[4, 1, 3], 2), (&[6], 4), (&[3, 3, 2], 1)] {
        let layout = Layout::new(layers.iter().copied(), shard_size).unwrap();
        let size = layout.footprint();
        let flat = footprints(&[layout.workers()], size);
        for (scheme, all) in
            [(Scheme::Layered, footprints(layers, shard_size)), (Scheme::Flat, flat)]
        {
            let mut cases = vec![0];
            for bad in 0..=3 {
                let dead = |down: &u32| (down & all[0]).count_ones();
                let mean = |of: &dyn Fn(f64) -> f64| {
                    cases.iter().map(|down| of(dead(down).into())).sum::<f64>() / cases.len() as f64
                };
                let odds = layout.odds(scheme, bad, 2).unwrap();
                let size = f64::from(size);
                let both_dead = |dead: f64| dead * (dead - 1.0) / size / (size - 1.0);
                assert_close(odds.any_overlap.to_f64(), mean(&|d| d.min(1.0)), 1e-10);
                assert_close(odds.request_fails.to_f64(), mean(&|d| d / size), 1e-10);
                assert_close(odds.request_fails_with_retries.to_f64(), mean(&both_dead), 1e-10);
                assert_close(odds.total_loss.to_f64(), mean(&|d| (d == size).into()), 1e-10);
                if scheme == Scheme::Layered {
                    for (n, chance) in layout.overlap(bad).unwrap().iter().enumerate() {
                        assert_close(chance.to_f64(), mean(&|d| (d == n as f64).into()), 1e-10);
                    }
                }
                if bad < 3 {
                    cases = cases.iter().flat_map(|a| all.iter().map(move |b| a | b)).collect();
                }
            }
        }
    }
}

#[test]
fn layers_lose_to_a_flat_shard_against_a_bad_tenant_and_win_when_a_layer_fails() {
    let layout = Layout::new([8; 4], 2).unwrap();
    let [unsharded, partitions, flat, layered] =
        [Scheme::Unsharded, Scheme::Partitions, Scheme::Flat, Scheme::Layered]
            .map(|scheme| layout.odds(scheme, 1, 3).unwrap());
    let losses = [unsharded, partitions, flat, layered].map(|odds| odds.total_loss.to_f64());
    assert_eq!(losses, [1.0, 0.25, 1.0 / 10_518_300.0, 1.0 / 614_656.0]);

    // Five, six, seven or eight of the flat shard's workers are in the layer.
    let ways = 56.0 * 2024.0 + 28.0 * 276.0 + 8.0 * 24.0 + 1.0;
    let halved = [unsharded, partitions, flat, layered].map(|o| o.most_lost_with_layer.to_f64());
    assert_eq!(halved, [0.0, 0.25, ways / 10_518_300.0, 0.0]);
}

#[test]
fn odds_below_the_range_of_floats_keep_their_value() {
    let text = Folder::new().text("odds --layers 200 --workers 128 --shard-size 2 --json");
    // 8128^-200 is 1.007537019103880552e-782.
    assert!(text.contains("\"total_loss\": 1.00753701910388"), "{text}");
    let layout = Layout::new([128; 200], 2).unwrap();
    let loss = layout.odds(Scheme::Layered, 1, 3).unwrap().total_loss;
    assert_eq!(format!("{loss:.2}"), "1.01e-782");
    assert_close(loss.log10(), -200.0 * 8128f64.log10(), 1e-14);
    let flat: f64 = (0..400).map(|i| (f64::from(400 - i) / f64::from(25_600 - i)).log10()).sum();
    assert_close(layout.odds(Scheme::Flat, 1, 3).unwrap().total_loss.log10(), flat, 1e-13);
}

#[test]
fn overlaps_add_up_to_one_and_have_the_right_mean() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..40 {
        let shard_size = rng.u32(1..12);
        let layers: Vec<_> = (0..rng.u32(1..20)).map(|_| rng.u32(shard_size..200)).collect();
        let bad = [1, 2, 30, 1000, 1_000_000][rng.usize(..5)];
        let layout = Layout::new(layers.clone(), shard_size).unwrap();
        let overlap = layout.overlap(bad).unwrap();
        let size = f64::from(shard_size);
        let dead = |&n: &u32| size * (1.0 - (1.0 - size / f64::from(n)).powf(bad.into()));
        let mean = overlap.iter().zip(0..).map(|(p, n)| p.to_f64() * f64::from(n)).sum();
        assert_close(overlap.iter().map(|p| p.to_f64()).sum(), 1.0, 1e-13);
        assert_close(mean, layers.iter().map(dead).sum(), 1e-12);
        let loss = |scheme| layout.odds(scheme, bad, 3).unwrap().total_loss.to_f64();
        assert_close(overlap.last().unwrap().to_f64(), loss(Scheme::Layered), 1e-13);
    }
}
