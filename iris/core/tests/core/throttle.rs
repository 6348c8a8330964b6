//! The retry-storm throttle.

use std::ops::Range;
use std::sync::Arc;

use iris_core::{Pool, PoolTenant, Refusal, Rng, Selection, TenantPolicy, Work};

use crate::{SelectionExt, add_user, at, millis, pool, spec, tenant};

/// The percentage that reaches a worker, of `rate` requests a second of which `good` percent succeed.
fn passed(
    pool: &Pool,
    tenant: &Arc<PoolTenant>,
    seconds: Range<u64>,
    rate: u64,
    good: u32,
) -> usize {
    let rng = &mut Rng::with_seed(seconds.start);
    let all = seconds.start * rate..seconds.end * rate;
    let passes = |n: &u64| {
        let now = at(0) + millis(n * 1000 / rate);
        match pool.select(tenant, Work::Request, now, rng) {
            Selection::To(mut lease) => {
                lease.answered(now, rng.u32(..100) < good);
                true
            }
            selection => {
                assert_eq!(selection.refusal(), Some(Refusal::Throttled));
                false
            }
        }
    };
    all.clone().filter(passes).count() * 100 / all.count()
}

fn shared_pool() -> Pool {
    let pool = pool(1, 2, None);
    add_user(&pool);
    pool
}

#[test]
fn a_storm_is_cut_to_a_tenth_and_recovers_once_its_requests_succeed() {
    let pool = shared_pool();
    let storm = tenant(&pool, "storm", 2);
    let other = tenant(&pool, "other", 2);
    assert!((9..=11).contains(&passed(&pool, &storm, 0..10, 500, 0)));
    assert_eq!(passed(&pool, &other, 9..10, 500, 100), 100);
    assert!(passed(&pool, &storm, 10..20, 500, 100) > 50);
    assert_eq!(passed(&pool, &storm, 20..21, 500, 100), 100);
}

#[test]
fn a_pause_ends_the_throttle() {
    let pool = shared_pool();
    let storm = tenant(&pool, "storm", 2);
    assert!(passed(&pool, &storm, 0..5, 500, 0) < 15);
    assert_eq!(passed(&pool, &storm, 15..16, 500, 100), 100);
}

#[test]
fn a_quiet_tenant_sees_its_own_errors() {
    let pool = shared_pool();
    assert_eq!(passed(&pool, &tenant(&pool, "quiet", 2), 0..50, 10, 0), 100);
}

#[test]
fn a_tenant_whose_requests_mostly_succeed_is_left_alone() {
    let pool = shared_pool();
    assert_eq!(passed(&pool, &tenant(&pool, "busy", 2), 0..10, 500, 75), 100);
}

#[test]
fn the_only_user_is_not_throttled() {
    let pool = pool(1, 2, None);
    assert_eq!(passed(&pool, &tenant(&pool, "storm", 2), 0..5, 500, 0), 100);
}

#[test]
fn a_tenant_or_a_pool_can_turn_it_off() {
    let pool = shared_pool();
    let exempt = pool.tenant("storm", TenantPolicy { throttle: false, ..TenantPolicy::new(2) });
    assert_eq!(passed(&pool, &exempt, 0..5, 500, 0), 100);

    let mut spec = spec(1, 2, None);
    spec.admission.throttle = false;
    let pool = Pool::new("seed", &spec);
    add_user(&pool);
    assert_eq!(passed(&pool, &tenant(&pool, "storm", 2), 0..5, 500, 0), 100);
}
