//! A program of its own, since counting allocations replaces the allocator.

use std::net::IpAddr;
use std::time::Duration;

use iris_core::{
    Affinity, LayerSpec, Pattern, Pool, PoolSpec, RequestLabel, Rng, Selection, TenantPolicy, Time,
    Work, WorkerSpec,
};

#[test]
fn a_warm_tenants_request_allocates_nothing() {
    for (layers, size) in [(4, 8), (200, 64)] {
        let worker = |number| WorkerSpec::new(format!("w{number}"), Some(64));
        let workers: Vec<_> = (0..size).map(worker).collect();
        let layer = |number| LayerSpec { name: format!("l{number}"), workers: workers.clone() };
        let spec = PoolSpec { layers: (0..layers).map(layer).collect(), ..PoolSpec::default() };
        let pool = Pool::new("seed", &spec);
        let mut rng = Rng::with_seed(1);
        let mut now = Time::ZERO;
        let tenant = pool.tenant("acme", TenantPolicy::new(2));
        let mut serve = |requests| {
            for _ in 0..requests {
                let client = IpAddr::from([203, 0, 113, 9]).into();
                let label = RequestLabel::new(Pattern::new("GET", "/items/7"), Some(client), b"id");
                let Selection::To(mut lease) =
                    pool.select_with(&tenant, Work::Request, &label, Affinity::NONE, now, &mut rng)
                else {
                    panic!("a request got no worker");
                };
                lease.sent(now, true, &label);
                now = now + Duration::from_millis(1);
                lease.answered(now, true);
                lease.finished(now);
            }
        };
        // Workers' attempt logs grow until they reach their cap.
        assert!(allocation_counter::measure(|| serve(10_000)).count_total > 0);
        assert_eq!(allocation_counter::measure(|| serve(10_000)).count_total, 0);
    }
}
