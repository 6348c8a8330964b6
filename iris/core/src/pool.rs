//! A pool: its layers, its workers, and the policies that they are used by.

use std::ops::Range;

use crate::retry::Budget;
use crate::{Health, HealthPolicy, Placement, Probe, RetryPolicy, Strategy, Tenant, Time, Worker};

#[derive(Clone, Debug, Default)]
pub struct PoolSpec {
    pub strategy: Strategy,
    pub layers: Vec<LayerSpec>,
    pub health: HealthPolicy,
    pub retry: RetryPolicy,
}

#[derive(Clone, Debug)]
pub struct LayerSpec {
    pub name: String,
    pub workers: Vec<WorkerSpec>,
}

#[derive(Clone, Debug)]
pub struct WorkerSpec {
    pub id: String,
    /// Requests that it handles at once, if known.
    pub capacity: Option<u32>,
}

/// Workers are numbered layer after layer, in the order of the [`PoolSpec`].
pub struct Pool {
    placement: Placement,
    layers: Vec<String>,
    workers: Vec<Worker>,
    pub(crate) health: HealthPolicy,
    pub(crate) retry: RetryPolicy,
}

impl Pool {
    pub fn new(seed: &str, spec: &PoolSpec) -> Self {
        let ids = spec.layers.iter().map(|layer| {
            (layer.name.as_str(), layer.workers.iter().map(|worker| worker.id.as_str()).collect())
        });
        let workers = spec.layers.iter().enumerate().flat_map(|(number, layer)| {
            layer.workers.iter().map(move |w| Worker::new(w.id.clone(), number, w.capacity))
        });
        Self {
            placement: Placement::new(seed, spec.strategy, ids),
            layers: spec.layers.iter().map(|layer| layer.name.clone()).collect(),
            workers: workers.collect(),
            health: spec.health,
            retry: spec.retry,
        }
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    pub fn workers(&self) -> &[Worker] {
        &self.workers
    }

    /// Each layer's name and the numbers of its workers.
    pub fn layers(&self) -> impl ExactSizeIterator<Item = (&str, Range<usize>)> {
        let layers = self.layers.iter().enumerate();
        layers.map(|(number, name)| (name.as_str(), self.placement.workers_of(number)))
    }

    pub fn layer_name(&self, worker: usize) -> &str {
        &self.layers[self.workers[worker].layer()]
    }

    /// Places a tenant. The caller keeps the state for as long as the tenant is active.
    pub fn tenant(&self, name: &str, shard_size: usize) -> Tenant {
        Tenant::new(&self.placement.footprint(name, shard_size), Budget::new(&self.retry))
    }

    /// Takes in a probe's result. Returns the worker's new health if it changed.
    pub fn record_probe(&self, worker: usize, probe: Probe, now: Time) -> Option<Health> {
        self.workers[worker].record(probe, now, &self.health)
    }

    pub fn is_ramping(&self, worker: usize, now: Time) -> bool {
        self.workers[worker].share(now, &self.health) < 1.0
    }
}
