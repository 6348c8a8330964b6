//! Load reports and latency.

use iris_core::Rng;

use crate::fixture::Fixture;
use crate::{SelectionExt, at, millis, pool, tenant};

fn share_after(reports: &[f32], second: u64) -> f32 {
    let pool = pool(1, 1, None);
    reports.iter().for_each(|&utilization| pool.workers()[0].report_load(utilization, at(0)));
    pool.tick(at(second), &mut Rng::with_seed(1));
    pool.workers()[0].share()
}

#[test]
fn a_share_falls_with_high_reported_load_but_never_to_nothing() {
    for (utilization, share) in [(0.0, 1.0), (0.65, 1.0), (0.825, 0.5), (1.0, 0.02)] {
        assert!((share_after(&[utilization], 0) - share).abs() < 1e-4, "at {utilization}");
    }
    for over_one in [1.5, f32::MAX, f32::INFINITY] {
        assert_eq!(share_after(&[over_one], 0), 0.02);
    }
}

#[test]
fn a_report_that_is_negative_or_no_number_changes_nothing() {
    for nonsense in [f32::NAN, -0.1, f32::NEG_INFINITY] {
        assert_eq!(share_after(&[nonsense], 0), 1.0);
        assert_eq!(share_after(&[1.0, nonsense], 0), 0.02);
    }
}

#[test]
fn a_report_holds_until_the_next_or_for_ten_seconds() {
    assert_eq!(share_after(&[1.0, 0.1], 0), 1.0);
    assert_eq!([9, 10].map(|second| share_after(&[1.0], second)), [0.02, 1.0]);
}

#[test]
fn a_busy_worker_loses_traffic_unless_all_are_busy() {
    let pool = pool(1, 2, None);
    let mut fixture = Fixture::new(&pool, 0);
    let acme = tenant(&pool, "acme", 2);
    let mut percent_once_busy = |worker: usize| {
        pool.workers()[worker].report_load(0.95, fixture.now);
        fixture.tick();
        (0..10_000).filter(|_| fixture.select(&acme).lease().worker() == 0).count() / 100
    };
    assert!((6..=8).contains(&percent_once_busy(0)));
    assert!((48..=51).contains(&percent_once_busy(1)));
}

#[test]
fn a_slow_worker_loses_its_share_and_is_forgiven_in_time() {
    let pool = pool(1, 8, None);
    let mut fixture = Fixture::new(&pool, 0);
    let acme = tenant(&pool, "acme", 8);
    for worker in (0..8).cycle().take(8 * 30) {
        let lease = fixture.send_to(worker, &acme);
        fixture.answer(lease, millis(if worker == 0 { 250 } else { 50 }));
    }
    assert!(pool.workers()[0].share() < 0.25);
    assert!(pool.workers()[1..].iter().all(|worker| worker.share() == 1.0));
    fixture.pass(millis(30_000));
    assert_eq!(pool.workers()[0].share(), 1.0);
}

#[test]
fn a_tenant_with_slow_requests_does_not_make_its_worker_look_slow() {
    let pool = pool(1, 2, None);
    let mut fixture = Fixture::new(&pool, 2);
    let [quick, slow] = fixture.bystanders.clone().try_into().unwrap();
    for _ in 0..30 {
        for (worker, tenant, latency) in [(0, &quick, 10), (1, &quick, 10), (0, &slow, 2000)] {
            let lease = fixture.send_to(worker, tenant);
            fixture.answer(lease, millis(latency));
            assert_eq!(pool.workers()[0].share(), 1.0);
        }
    }
}
