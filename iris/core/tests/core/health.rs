use iris_core::Probe::{Failed, Passed, Refused, Unanswered};
use iris_core::{Health, Pool, Probe, Rng, Work};

use crate::{NO_LABEL, SelectionExt, at, pool, tenant};

fn after(pool: &Pool, probes: &[Probe]) -> Health {
    for &probe in probes {
        pool.record_probe(0, probe, at(0));
    }
    pool.workers()[0].health()
}

#[test]
fn the_first_probe_decides_alone() {
    assert_eq!(after(&pool(1, 1, None), &[]), Health::Unknown);
    assert_eq!(after(&pool(1, 1, None), &[Passed]), Health::Up);
    assert_eq!(after(&pool(1, 1, None), &[Failed]), Health::Down);
}

#[test]
fn only_consecutive_results_count() {
    let pool = pool(1, 1, None);
    assert_eq!(after(&pool, &[Passed, Failed, Failed].repeat(5)), Health::Up);
    assert_eq!(after(&pool, &[Failed]), Health::Down);
    assert_eq!(after(&pool, &[Failed, Passed].repeat(5)), Health::Down);
    assert_eq!(after(&pool, &[Passed]), Health::Up);
}

#[test]
fn a_refused_connection_takes_a_worker_out_at_once() {
    assert_eq!(after(&pool(1, 1, None), &[Passed, Refused]), Health::Down);
}

#[test]
fn a_tenant_that_keeps_a_worker_busy_cannot_take_it_out() {
    let pool = pool(1, 1, Some(1));
    let rng = &mut Rng::with_seed(1);
    let tenant = tenant(&pool, "slow", 1);
    after(&pool, &[Passed]);

    let filling = pool.select(&tenant, Work::Request, at(0), rng).lease();
    assert_eq!(after(&pool, &[Unanswered; 10]), Health::Up);
    drop(filling);

    for second in 1..=10 {
        let mut lease = pool.select(&tenant, Work::Request, at(second), rng).lease();
        lease.sent(at(second), true, NO_LABEL);
        lease.answered(at(second), true);
        drop(lease);
        pool.record_probe(0, Unanswered, at(second));
        assert_eq!(pool.workers()[0].health(), Health::Up);
    }
    let silent = [11, 12, 13].map(|second| pool.record_probe(0, Unanswered, at(second)));
    assert_eq!(silent, [None, None, Some(Health::Down)], "idle and silent: it hangs");
}

#[test]
fn a_returning_worker_ramps_up() {
    let pool = pool(1, 2, None);
    let rng = &mut Rng::with_seed(1);
    let tenant = tenant(&pool, "acme", 2);
    let mut percent_at = |second| {
        pool.tick(at(second), rng);
        let mut select = || pool.select(&tenant, Work::Request, at(second), rng).lease().worker();
        (0..10_000).filter(|_| select() == 0).count() / 100
    };
    after(&pool, &[Refused, Passed]);
    assert_eq!(percent_at(0), 0, "one pass is not enough");
    after(&pool, &[Passed]);
    assert!((3..=6).contains(&percent_at(0)));
    assert!((25..=29).contains(&percent_at(5)));
    assert!((48..=51).contains(&percent_at(10)));
}

#[test]
fn a_ramping_worker_takes_everything_when_it_is_the_only_one() {
    let pool = pool(1, 1, None);
    let rng = &mut Rng::with_seed(1);
    let tenant = tenant(&pool, "acme", 1);
    after(&pool, &[Refused, Passed, Passed]);
    assert!((0..100).all(|_| pool.select(&tenant, Work::Request, at(0), rng).served().is_some()));
}
