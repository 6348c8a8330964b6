use std::collections::BTreeSet;

use iris_core::{Placement, Rng, Strategy};
use proptest::prelude::{any, prop_assert, prop_assert_eq, proptest};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed as xxh3;

fn shard(strategy: Strategy, seed: &str, tenant: &str, ids: &[String], size: usize) -> Vec<String> {
    let layer = ("layer", ids.iter().map(String::as_str).collect());
    let members = Placement::new(seed, strategy, [layer]).shard(tenant, 0, size);
    members.into_iter().map(|worker| ids[worker].clone()).collect()
}

fn ids(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("10.0.0.1:{}", 8000 + n)).collect()
}

/// Two layers with the very same ids, the hardest case for independence.
fn identical_layers(seed: u64, strategy: Strategy, workers: usize) -> Placement {
    let ids = ids(workers);
    let layer = |name| (name, ids.iter().map(String::as_str).collect());
    Placement::new(&seed.to_string(), strategy, [layer("a"), layer("b")])
}

/// Whether counts fit equal odds: chi-squared within five standard deviations of its mean.
fn is_even(counts: &[u32]) -> bool {
    let expected = f64::from(counts.iter().sum::<u32>()) / counts.len() as f64;
    let chi2: f64 = counts.iter().map(|&n| (f64::from(n) - expected).powi(2) / expected).sum();
    let freedom = (counts.len() - 1) as f64;
    chi2 < freedom + 5.0 * (2.0 * freedom).sqrt()
}

#[test]
fn rankings_match_the_published_vectors() {
    let vectors: Vec<Value> =
        serde_json::from_str(include_str!("../placement-vectors.json")).unwrap();
    assert!(!vectors.is_empty());
    for vector in vectors {
        let text = |key: &str| vector[key].as_str().unwrap();
        let ranking = vector["ranking"].as_array().unwrap();
        let ranking: Vec<_> = ranking.iter().map(|id| id.as_str().unwrap()).collect();
        let ids: Vec<_> = ranking.iter().rev().copied().collect();
        let placement =
            Placement::new(text("seed"), Strategy::Shuffle, [(text("layer"), ids.clone())]);
        for size in 1..=ids.len() {
            let shard = placement.shard(text("tenant"), 0, size);
            assert_eq!(shard.iter().map(|&w| ids[w]).collect::<Vec<_>>(), ranking[..size]);
        }
    }
}

#[test]
fn partitions_are_cut_from_sorted_ids_and_ranked_like_workers() {
    let ids: Vec<_> = ["w10", "w2", "w1", "w3", "w9", "w4", "w5"].map(String::from).into();
    let groups = [vec!["w1", "w10"], vec!["w2", "w3"], vec!["w4", "w5", "w9"]];
    let key = xxh3(b"seed", 0);
    for tenant in (0..100).map(|n| format!("t{n}")) {
        let score = |group: &usize| {
            let group = xxh3(format!("layer\0#{group}").as_bytes(), key);
            xxh3(&group.to_le_bytes(), xxh3(tenant.as_bytes(), key))
        };
        let mut members = shard(Strategy::Partition, "seed", &tenant, &ids, 2);
        members.sort();
        assert_eq!(members, groups[(0..3).max_by_key(score).unwrap()]);
    }
}

#[test]
fn a_layer_smaller_than_its_shard_is_used_whole() {
    for strategy in [Strategy::Shuffle, Strategy::Partition] {
        assert_eq!(shard(strategy, "seed", "acme", &ids(3), 5).len(), 3);
    }
}

#[test]
fn a_footprint_alternates_layers_and_any_layer_may_lead() {
    let pool = crate::pool(4, 8, None);
    let mut leads = [0; 4];
    for tenant in 0..4000 {
        let footprint = pool.placement().footprint(&format!("t{tenant}"), 2);
        let layers: Vec<_> = footprint.iter().map(|&w| w / (pool.workers().len() / 4)).collect();
        assert_eq!(layers[..4].iter().collect::<BTreeSet<_>>().len(), 4);
        assert_eq!(layers[..4], layers[4..]);
        leads[layers[0]] += 1;
    }
    assert!(is_even(&leads), "{leads:?}");
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 12, ..crate::seeded() })]

    #[test]
    fn tenants_spread_evenly_over_all_possible_shards(seed: u64, workers in 5..12usize) {
        let placement = identical_layers(seed, Strategy::Shuffle, workers);
        let mut pairs = vec![0; workers * (workers - 1) / 2];
        for tenant in 0..5000 {
            let shard = placement.shard(&format!("t{tenant}"), 0, 2);
            let low = shard[0].min(shard[1]);
            let high = shard[0].max(shard[1]);
            pairs[high * (high - 1) / 2 + low] += 1;
        }
        prop_assert!(is_even(&pairs), "{:?}", pairs);
    }

    #[test]
    fn a_shard_in_one_layer_says_nothing_of_the_next(seed: u64, partition: bool) {
        let strategy = if partition { Strategy::Partition } else { Strategy::Shuffle };
        let placement = identical_layers(seed, strategy, 8);
        let mut joint = [0; 64];
        for tenant in (0..5000).map(|n| format!("t{n}")) {
            let first = |layer| placement.shard(&tenant, layer, 2)[0] % 8;
            joint[first(0) * 8 + first(1)] += 1;
        }
        prop_assert!(is_even(&joint), "{:?}", joint);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn list_order_has_no_effect(
        tenant in "[a-z]{1,12}", workers in 1..40usize, size in 1..6usize, order in any::<u64>(),
    ) {
        let sorted = ids(workers);
        let mut shuffled = sorted.clone();
        Rng::with_seed(order).shuffle(&mut shuffled);
        for strategy in [Strategy::Shuffle, Strategy::Partition] {
            prop_assert_eq!(
                shard(strategy, "seed", &tenant, &sorted, size),
                shard(strategy, "seed", &tenant, &shuffled, size)
            );
        }
    }

    #[test]
    fn adding_or_removing_a_worker_changes_at_most_one_member_of_a_shard(
        tenant in "[a-z]{1,12}", workers in 2..40usize, size in 1..6usize, gone in 0..40usize,
    ) {
        let all = ids(workers);
        let mut fewer = all.clone();
        let gone = fewer.remove(gone % workers);
        let members = |ids| BTreeSet::from_iter(shard(Strategy::Shuffle, "s", &tenant, ids, size));
        let with = members(&all);
        let without = members(&fewer);
        prop_assert!(with.difference(&without).all(|id| *id == gone));
        prop_assert!(without.difference(&with).count() <= usize::from(with.contains(&gone)));
    }
}
