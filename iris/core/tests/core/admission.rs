//! Shares of a worker, a tenant's own limits, and whose doing a refusal is.

use iris_core::{Pool, Probe, Refusal, Rng, Work};

use crate::{SelectionExt, add_user, ask, at, fill, pool, spec, tenant};

#[test]
fn each_tenant_stops_at_four_slots_for_each_that_is_free() {
    let pool = pool(1, 1, Some(100));
    add_user(&pool);
    let held = ["a", "b", "c"].map(|name| fill(&pool, &tenant(&pool, name, 1)));
    assert_eq!(held.each_ref().map(Vec::len), [80, 16, 4]);
}

#[test]
fn the_only_user_may_fill_a_worker_until_another_comes_and_once_it_has_gone() {
    let pool = pool(1, 1, Some(100));
    let rng = &mut Rng::with_seed(1);
    let acme = tenant(&pool, "acme", 1);
    assert_eq!(fill(&pool, &acme).len(), 100);
    add_user(&pool);
    let slots = [0, 60, 120].map(|second| {
        pool.tick(at(second), rng);
        fill(&pool, &acme).len()
    });
    assert_eq!(slots, [80, 80, 100]);
}

#[test]
fn strict_mode_gives_half_of_a_worker_even_to_the_only_user() {
    for (capacity, half) in [(16, 8), (5, 3), (1, 1)] {
        let mut spec = spec(1, 1, Some(capacity));
        spec.admission.strict = true;
        let pool = Pool::new("seed", &spec);
        assert_eq!(fill(&pool, &tenant(&pool, "acme", 1)).len(), half);
    }
}

#[test]
fn a_refusal_tells_a_tenants_own_excess_from_a_lack_of_room_or_of_workers() {
    let pool = pool(1, 1, Some(8));
    let hog = tenant(&pool, "hog", 1);
    let quiet = tenant(&pool, "quiet", 1);
    let _held = fill(&pool, &hog);
    assert_eq!(ask(&pool, &hog).ticket().redeem().err(), Some(Refusal::OverShare));
    assert_eq!(ask(&pool, &quiet).ticket().redeem().err(), Some(Refusal::NoRoom));
    let waiting = ask(&pool, &hog).ticket();
    pool.record_probe(0, Probe::Refused, at(0));
    assert_eq!(ask(&pool, &quiet).refusal(), Some(Refusal::NoLiveWorker));
    assert_eq!(waiting.redeem().err(), Some(Refusal::NoLiveWorker));
}

#[test]
fn streams_do_not_put_a_tenant_over_its_share_of_slots() {
    let pool = pool(1, 1, Some(8));
    let rng = &mut Rng::with_seed(1);
    let _held = fill(&pool, &tenant(&pool, "hog", 1));
    let chat = tenant(&pool, "chat", 1);
    let _open: Vec<_> =
        (0..50).map(|_| pool.select(&chat, Work::Stream, at(0), rng).lease()).collect();
    assert_eq!(ask(&pool, &chat).ticket().redeem().err(), Some(Refusal::NoRoom));
}
