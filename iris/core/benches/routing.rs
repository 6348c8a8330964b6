//! The time of a routing decision: admission, the choice of a worker, and taking and freeing its slot.
//!
//! With two threads, an iteration is one decision on each. So they scale by twice the time with one
//! thread over the time with two.
#![allow(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use iris_core::{
    LayerSpec, Pool, PoolSpec, PoolTenant, Rng, Selection, TenantPolicy, Time, Work, WorkerSpec,
};

fn pool(layers: usize, size: usize) -> Pool {
    let worker = |number| WorkerSpec::new(format!("w{number}"), Some(64));
    let layer =
        |number| LayerSpec { name: format!("l{number}"), workers: (0..size).map(worker).collect() };
    Pool::new("bench", &PoolSpec { layers: (0..layers).map(layer).collect(), ..Default::default() })
}

/// Each thread goes round its own list of tenants.
fn decide(pool: &Pool, lists: &[&[Arc<PoolTenant>]], decisions: u64) -> Duration {
    let barrier = Barrier::new(lists.len());
    let work = |number: usize| {
        let mut rng = Rng::with_seed(number as u64);
        let tenants = lists[number].iter().cycle();
        barrier.wait();
        let started = Instant::now();
        for tenant in tenants.take(decisions as usize) {
            let selection = black_box(pool.select(tenant, Work::Request, Time::ZERO, &mut rng));
            assert!(matches!(selection, Selection::To(_)));
        }
        started.elapsed()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..lists.len()).map(|n| scope.spawn(move || work(n))).collect();
        let times =
            threads.into_iter().map(|thread| thread.join().expect("a request got no worker"));
        times.max().unwrap_or_default()
    })
}

fn routing(criterion: &mut Criterion) {
    for (layers, size) in [(4, 8), (200, 64)] {
        let pool = pool(layers, size);
        let tenant = |number| pool.tenant(&format!("t{number}"), TenantPolicy::new(2));
        let tenants: Vec<_> = (0..1000).map(tenant).collect();
        let (first, second) = tenants.split_at(500);
        let cases: [(&str, &[&[_]]); 5] = [
            ("1 thread, 1 tenant", &[&first[..1]]),
            ("2 threads, 1 tenant each", &[&first[..1], &second[..1]]),
            ("2 threads, the same tenant", &[&first[..1], &first[..1]]),
            ("1 thread, 500 tenants", &[first]),
            ("2 threads, 500 tenants each", &[first, second]),
        ];
        let mut group = criterion.benchmark_group(format!("{layers}x{size}"));
        for (name, lists) in cases {
            group.bench_function(name, |b| b.iter_custom(|count| decide(&pool, lists, count)));
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2));
    targets = routing
}
criterion_main!(benches);
