//! The retry-storm throttle.

use std::ops::Range;
use std::sync::Arc;

use iris_core::{
    Affinity, Pool, PoolTenant, Refusal, RequestLabel, Rng, Selection, TenantPolicy, Work,
};

use crate::{SelectionExt, add_user, at, get, millis, pool, spec, tenant};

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

/// For five seconds, each millisecond brings a request that fails, and every tenth one that would
/// succeed. Returns the percentages of each that are throttled. The two share a client or a pattern,
/// and twice what succeeds is let through, so 82% is the most.
fn throttled(
    failing: impl Fn(u64) -> RequestLabel,
    sound: impl Fn(u64) -> RequestLabel,
) -> [u64; 2] {
    let pool = shared_pool();
    let acme = tenant(&pool, "acme", 2);
    let rng = &mut Rng::with_seed(1);
    let mut is_throttled = |number: u64, label: RequestLabel, is_good: bool| {
        let now = at(0) + millis(number);
        let lease =
            pool.select_with(&acme, Work::Request, &label, Affinity::NONE, now, rng).served();
        lease.map(|mut lease| lease.answered(now, is_good)).is_none()
    };

    let mut counts = [0; 2];
    for number in 0..5000 {
        counts[0] += u64::from(is_throttled(number, failing(number), false));
        if number % 10 == 0 {
            counts[1] += u64::from(is_throttled(number, sound(number / 10), true));
        }
    }
    [counts[0].div_ceil(50), counts[1].div_ceil(5)]
}

#[test]
fn a_strangers_errors_throttle_only_the_stranger() {
    let [stranger, users] =
        throttled(|_| get("/items/1", 200), |number| get("/items/1", (number % 50) as u8));
    assert!(stranger >= 80, "{stranger}%");
    assert_eq!(users, 0);
}

#[test]
fn a_broken_endpoint_throttles_only_itself() {
    let [broken, rest] = throttled(
        |number| get("/export", (number % 5) as u8),
        |number| get("/items/1", (number % 5) as u8),
    );
    assert!(broken >= 80, "{broken}%");
    assert_eq!(rest, 0);
}

#[test]
fn a_stranger_that_invents_paths_is_throttled_alone_too() {
    let invented = |number: u64| get(&format!("/a{}/b{}", number % 97, number % 89), 200);
    let [stranger, users] = throttled(invented, |number| get("/items/1", (number % 50) as u8));
    assert!(stranger >= 80, "{stranger}%");
    assert_eq!(users, 0);
}
