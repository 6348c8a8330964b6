use super::*;

fn footprints(rng: &mut fastrand::Rng, tenants: usize, workers: u32) -> Vec<Vec<u32>> {
    let footprint = |_| {
        let size = rng.usize(1..=6);
        let mut chosen = rng.choose_multiple(0..workers, size);
        chosen.sort_unstable();
        chosen
    };
    (0..tenants).map(footprint).collect()
}

fn overlaps(best: &BestPairs<'_>) -> Vec<usize> {
    best.pairs.iter().map(|pair| pair.shared).collect()
}

#[test]
fn both_searches_find_what_comparing_all_pairs_finds() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..150 {
        let tenants = rng.usize(..120);
        let workers = rng.u32(1..60);
        let top = rng.usize(1..40);
        let footprints = &footprints(&mut rng, tenants, workers);
        let common = |a: &[u32], b: &[u32]| a.iter().filter(|w| b.contains(w)).count();
        let mut expected: Vec<_> = (0..tenants)
            .flat_map(|a| (0..a).map(move |b| common(&footprints[a], &footprints[b])))
            .filter(|&shared| shared > 0)
            .collect();
        expected.sort_unstable_by(|a, b| b.cmp(a));
        expected.truncate(top);

        let mut best = BestPairs { footprints, top, pairs: Vec::new() };
        count_by_index(&mut best, workers as usize);
        assert_eq!(overlaps(&best), expected);

        let mut best = BestPairs { footprints, top, pairs: Vec::new() };
        assert!(descent::search(&mut best, usize::MAX));
        assert_eq!(overlaps(&best), expected);

        let has_twin = |a: &&Vec<u32>| footprints.iter().filter(|b| a == b).count() > 1;
        assert_eq!(offer_twins(&mut best), footprints.iter().filter(has_twin).count());
    }
}

#[test]
fn the_descent_takes_far_fewer_steps_than_there_are_pairs_and_says_when_it_runs_out() {
    let footprints = &footprints(&mut fastrand::Rng::with_seed(8), 20_000, 64);
    let pairs = footprints.len() * footprints.len() / 2;
    let search =
        |steps| descent::search(&mut BestPairs { footprints, top: 10, pairs: vec![] }, steps);
    assert!(search(pairs / 20));
    assert!(!search(1000));
}
