//! The odds, which know nothing of hashing, against the router's own placement.

use iris_core::{Placement, Strategy};
use shard_planner::{Layout, Probability, Scheme};

const SAMPLES: usize = 20_000;

/// Each estimate gets a 99.99% Wilson interval. There are under 50, so a right model passes all of
/// them for over 99.5% of seeds. No interval reaches further than 1.4 percentage points each way.
const Z: f64 = 3.891;

#[track_caller]
fn assert_within_interval(hits: usize, exact: Probability) {
    let n = SAMPLES as f64;
    let p = exact.to_f64();
    let observed = hits as f64 / n;
    assert!((observed - p).abs() <= Z * (p * (1.0 - p) / n).sqrt(), "{observed} is not {p}");
}

fn placement(layers: &[u32], strategy: Strategy) -> Placement {
    let names: Vec<_> = (0..layers.len()).map(|n| format!("host-{n}")).collect();
    let ids: Vec<_> = (8001..8100).map(|port| format!("10.0.0.1:{port}")).collect();
    let ids = |&workers: &u32| ids[..workers as usize].iter().map(String::as_str).collect();
    Placement::new("seed", strategy, names.iter().map(String::as_str).zip(layers.iter().map(ids)))
}

/// For each sample, which of a fresh tenant's workers belong to fresh bad tenants too.
fn sample(placement: &Placement, shard_size: u32, bad: u32) -> Vec<Vec<bool>> {
    let footprint = |name: String| placement.footprint(&name, shard_size as usize);
    let sample = |n| {
        let down: Vec<_> = (0..bad).flat_map(|e| footprint(format!("bad-{n}-{e}"))).collect();
        footprint(format!("tenant-{n}")).iter().map(|worker| down.contains(worker)).collect()
    };
    (0..SAMPLES).map(sample).collect()
}

#[test]
fn layered_odds_agree_with_real_placements() {
    let mut rng = fastrand::Rng::with_seed(5);
    for (layers, shard_size, bad) in [(&[6, 6][..], 2, 1), (&[8, 5, 3], 2, 3), (&[16], 4, 4)] {
        let layout = Layout::new(layers.iter().copied(), shard_size).unwrap();
        let mut samples = sample(&placement(layers, Strategy::Shuffle), shard_size, bad);
        let dead: Vec<_> = samples.iter().map(|s| s.iter().filter(|&&dead| dead).count()).collect();
        for (overlap, chance) in layout.overlap(bad).unwrap().into_iter().enumerate() {
            assert_within_interval(dead.iter().filter(|&&dead| dead == overlap).count(), chance);
        }

        samples.iter_mut().for_each(|workers| rng.shuffle(workers));
        let failing = |tries| samples.iter().filter(|s| s.iter().take(tries).all(|&d| d)).count();
        let odds = layout.odds(Scheme::Layered, bad, 3).unwrap();
        assert_within_interval(failing(1), odds.request_fails);
        assert_within_interval(failing(3), odds.request_fails_with_retries);
        assert_within_interval(failing(usize::MAX), odds.total_loss);
    }
}

#[test]
fn the_baseline_schemes_agree_with_real_placements_in_one_layer() {
    let layout = Layout::new([7, 7], 2).unwrap();
    for (scheme, strategy) in
        [(Scheme::Flat, Strategy::Shuffle), (Scheme::Partitions, Strategy::Partition)]
    {
        let samples = sample(&placement(&[layout.workers()], strategy), layout.footprint(), 2);
        let odds = layout.odds(scheme, 2, 3).unwrap();
        assert_within_interval(
            samples.iter().filter(|s| s.contains(&true)).count(),
            odds.any_overlap,
        );
        assert_within_interval(
            samples.iter().filter(|s| !s.contains(&false)).count(),
            odds.total_loss,
        );
    }
}
