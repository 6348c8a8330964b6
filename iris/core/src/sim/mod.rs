//! Faults played against the real core in virtual time. The same seed gives the same result.
//!
//! The simulator drives each router's [`Pool`] as the proxy does: it selects, queues, retries, hedges,
//! probes and ticks. Only sockets and worker processes are modelled.

mod counts;
mod process;
mod scenario;
mod simulator;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub use counts::{RequestCounts, RequestResult};
pub use scenario::{Arrival, Effect, Fault, Injection, Scenario};

use crate::{Event, LayerSpec, Pool, PoolSpec, Time, WorkerSpec};

#[derive(Clone, Debug, Default)]
pub struct SimulationResult {
    pub counts: RequestCounts,
    /// Other tenants' 99th percentile of latency, before the fault and during it.
    pub p99: [Duration; 2],
    /// Crashes and hangs.
    pub harms: u64,
    pub posts_delivered_twice: u64,
    /// All but [`Event::Lost`], with the time and the router.
    pub events: Vec<(Time, usize, Event)>,
}

impl SimulationResult {
    /// The tenants that any router quarantined.
    pub fn quarantined(&self) -> BTreeSet<Arc<str>> {
        let name = |(.., event): &(Time, usize, Event)| match event {
            Event::Quarantined { tenant, .. } => Some(tenant.clone()),
            _ => None,
        };
        self.events.iter().filter_map(name).collect()
    }
}

impl Scenario {
    /// Default policies. Routers split each worker's slots between them.
    pub fn pool_spec(&self) -> PoolSpec {
        let routers = self.routers as u32;
        let capacity = self.knows_capacity.then(|| self.slots.next_multiple_of(routers));
        let layer = |number| LayerSpec {
            name: format!("l{number}"),
            workers: (0..self.layer_size)
                .map(|n| WorkerSpec::new(format!("w{n}"), capacity))
                .collect(),
        };
        let layers = (0..self.layers).map(layer).collect();
        PoolSpec { layers, other_routers: routers - 1, ..PoolSpec::default() }
    }

    pub fn simulate(&self) -> SimulationResult {
        self.simulate_with(&self.pool_spec(), |_| ())
    }

    /// `progress` is told the virtual time now and then.
    pub fn simulate_with(&self, spec: &PoolSpec, progress: impl FnMut(Time)) -> SimulationResult {
        let pools: Vec<_> =
            (0..self.routers).map(|_| Pool::new(&self.placement_seed(), spec)).collect();
        simulator::Simulator::new(self, &pools).run(progress)
    }
}
