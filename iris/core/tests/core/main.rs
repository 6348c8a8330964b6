//! The guarantees of the core, checked in virtual time.
#![allow(clippy::unwrap_used)]

mod health;
mod placement;
mod routing;

use std::time::Duration;

use iris_core::{LayerSpec, Pool, PoolSpec, Time, WorkerSpec};
use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn spec(layers: usize, workers: usize, capacity: Option<u32>) -> PoolSpec {
    let layer = |number| LayerSpec {
        name: format!("layer-{number}"),
        workers: (0..workers).map(|n| WorkerSpec { id: format!("w{n}"), capacity }).collect(),
    };
    PoolSpec { layers: (0..layers).map(layer).collect(), ..PoolSpec::default() }
}

fn pool(layers: usize, workers: usize, capacity: Option<u32>) -> Pool {
    Pool::new("seed", &spec(layers, workers, capacity))
}

fn at(seconds: u64) -> Time {
    Time::ZERO + Duration::from_secs(seconds)
}
