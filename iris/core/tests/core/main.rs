//! The guarantees of the core, checked in virtual time.
#![allow(clippy::unwrap_used)]

mod admission;
mod blame;
mod capacity;
mod crashes;
mod failing;
mod fairness;
mod feedback;
mod fixture;
mod footprint;
mod growth;
mod health;
mod holders;
mod patterns;
mod placement;
mod quarantine;
mod queue;
mod reconfigure;
mod restraints;
mod routing;
mod sidecar;
mod stall;
mod subjects;
mod tenants;
mod throttle;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use iris_core::{
    Client, IncidentReport, LayerSpec, Lease, Pattern, Pool, PoolSpec, PoolTenant, Refusal,
    RequestLabel, RequestReport, Rng, Selection, Symptom, TenantPolicy, Ticket, Time, Work,
    WorkerSpec,
};
use proptest::test_runner::{Config, RngSeed};

const NO_LABEL: &RequestLabel = &RequestLabel::NONE;

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn spec(layers: usize, workers: usize, capacity: Option<u32>) -> PoolSpec {
    let layer = |number| LayerSpec {
        name: format!("layer-{number}"),
        workers: (0..workers).map(|n| WorkerSpec::new(format!("w{n}"), capacity)).collect(),
    };
    PoolSpec { layers: (0..layers).map(layer).collect(), ..PoolSpec::default() }
}

fn pool(layers: usize, workers: usize, capacity: Option<u32>) -> Pool {
    Pool::new("seed", &spec(layers, workers, capacity))
}

fn at(seconds: u64) -> Time {
    Time::ZERO + Duration::from_secs(seconds)
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn tenant(pool: &Pool, name: &str, shard_size: usize) -> Arc<PoolTenant> {
    pool.tenant(name, TenantPolicy::new(shard_size))
}

fn client(number: u8) -> Client {
    IpAddr::from([203, 0, 113, number]).into()
}

fn get(path: &str, client_number: u8) -> RequestLabel {
    RequestLabel::new(Pattern::new("GET", path), Some(client(client_number)), b"")
}

/// For tests in which neither time nor the choice of worker matters.
fn ask<'a>(pool: &'a Pool, tenant: &Arc<PoolTenant>) -> Selection<'a> {
    pool.select(tenant, Work::Request, at(0), &mut Rng::with_seed(1))
}

/// Takes slots until the tenant would have to wait.
fn fill<'a>(pool: &'a Pool, tenant: &Arc<PoolTenant>) -> Vec<Lease<'a>> {
    std::iter::from_fn(|| ask(pool, tenant).served()).collect()
}

/// Several rules rest while a pool has only one user.
fn add_user(pool: &Pool) {
    drop(ask(pool, &tenant(pool, "another-user", 1)));
}

/// The report of a crash in which this request was lost.
fn crash_with(tenant: &str, label: &RequestLabel) -> IncidentReport {
    let request =
        RequestReport { tenant: tenant.into(), label: *label, age: Duration::ZERO, was_lost: true };
    IncidentReport {
        at: at(0),
        worker: 0,
        symptom: Symptom::Closed,
        is_confirmed: true,
        requests: vec![request],
    }
}

trait SelectionExt<'a>: Sized {
    fn served(self) -> Option<Lease<'a>>;
    fn ticket(self) -> Ticket<'a>;
    /// Only one that comes without a wait.
    fn refusal(self) -> Option<Refusal>;

    #[track_caller]
    fn lease(self) -> Lease<'a> {
        self.served().expect("a worker at once")
    }
}

impl<'a> SelectionExt<'a> for Selection<'a> {
    fn served(self) -> Option<Lease<'a>> {
        if let Selection::To(lease) = self { Some(lease) } else { None }
    }

    #[track_caller]
    fn ticket(self) -> Ticket<'a> {
        let Selection::Wait(ticket) = self else { panic!("the request does not wait") };
        ticket
    }

    fn refusal(self) -> Option<Refusal> {
        if let Selection::Refuse(refusal) = self { Some(refusal) } else { None }
    }
}
