//! How much memory a run takes, known before it starts.

use iris_core::Time;
use iris_core::sim::{Fault, Scenario};

/// Sizes in bytes, with the room that growing collections leave unused.
const WORKER: f64 = 2000.0;
const TENANT: f64 = 600.0;
const SHARD_MEMBER: f64 = 12.0;
const OPEN_REQUEST: f64 = 1500.0;
const LOGGED_ATTEMPT: f64 = 450.0;
const WITNESS: f64 = 1200.0;
const LATENCY: f64 = 32.0;
const INJECTION: f64 = 200.0;

/// A router logs finished attempts for this many seconds, and a few at each worker for longer.
const LOGGED_SECONDS: f64 = 10.0;
const LOGGED_FOR_LONGER: f64 = 16.0;

/// It logs this many in a pool, or this many at each worker if that is more.
const MAX_LOGGED_IN_POOL: f64 = 32_768.0;
const MAX_LOGGED_AT_WORKER: f64 = 64.0;

/// It keeps this many incidents, each with at most so many of its worker's requests of the last second.
const INCIDENTS: f64 = 64.0;
const MAX_WITNESSES: f64 = 512.0;

/// A generous estimate in bytes. Most goes to the routers' state for each tenant that they see.
pub(super) fn needed(scenario: &Scenario) -> f64 {
    let workers = scenario.workers() as f64;
    let routers = scenario.routers as f64;
    let seconds = scenario.end().since(Time::ZERO).as_secs_f64();
    let senders = scenario.culprits().len().max(1) as f64;
    let (extra_rate, injection_rate) = match scenario.fault {
        Fault::Requests { rate, .. } => (senders * rate, 0.0),
        Fault::RandomCrashes { rate, .. } => (0.0, rate),
        Fault::Dependency(interval) => (0.0, workers / interval.as_secs_f64()),
        _ => (0.0, 0.0),
    };
    let rate = (scenario.rate + extra_rate) / routers;

    // A tenant's state has room for the ranks that growth may add.
    let members = scenario.layers * (2 * scenario.shard_size).min(scenario.layer_size);
    let tenant = TENANT + members as f64 * SHARD_MEMBER;
    let open = rate * seconds.min(scenario.deadline.as_secs_f64());
    let logged = (rate * LOGGED_SECONDS + workers * LOGGED_FOR_LONGER)
        .min(rate * seconds)
        .min(MAX_LOGGED_IN_POOL.max(workers * MAX_LOGGED_AT_WORKER));
    let witnesses = INCIDENTS * (rate / workers).min(MAX_WITNESSES);

    let router = workers * WORKER
        + tenants_seen(scenario, extra_rate, seconds) * tenant
        + open * OPEN_REQUEST
        + logged * LOGGED_ATTEMPT
        + witnesses * WITNESS;
    routers * router + seconds * (scenario.rate * LATENCY + injection_rate * INJECTION)
}

/// By one router. A fault that has no bad tenant spreads its requests over all tenants evenly.
fn tenants_seen(scenario: &Scenario, extra_rate: f64, seconds: f64) -> f64 {
    let span = seconds / scenario.routers as f64;
    let ranks = || (1..=scenario.tenants).map(|rank| 1.0 / rank as f64);
    let busiest = scenario.rate * span / ranks().sum::<f64>();
    let spread = if scenario.culprits().is_empty() { extra_rate * span } else { 0.0 };
    let extra = spread / scenario.tenants as f64;
    ranks().map(|share| 1.0 - (-busiest * share - extra).exp()).sum()
}
