//! A pool: its layers, its workers, and the policies that they are used by.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::blame::Court;
use crate::growth::Growth;
use crate::queue::Queue;
use crate::retry::Budget;
use crate::time::SharedTime;
use crate::upkeep::Census;
use crate::{
    AdmissionPolicy, GrowthPolicy, Health, HealthPolicy, Placement, Probe, QuarantinePolicy,
    RetryPolicy, Strategy, Tenant, TenantPolicy, Time, Worker,
};

#[derive(Clone, Debug, Default)]
pub struct PoolSpec {
    pub strategy: Strategy,
    pub layers: Vec<LayerSpec>,
    pub health: HealthPolicy,
    pub retry: RetryPolicy,
    pub admission: AdmissionPolicy,
    pub growth: GrowthPolicy,
    pub quarantine: QuarantinePolicy,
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
///
/// Locks are taken in this order: `court`, `queue`, `growth`, a worker's, a tenant's.
pub struct Pool {
    pub(crate) spec: PoolSpec,
    placement: Placement,
    workers: Vec<Worker>,
    pub(crate) census: Census,
    pub(crate) queue: Queue,
    pub(crate) growth: Mutex<Growth>,
    pub(crate) court: Mutex<Court>,
    /// The time of the last tick, for what ends without saying when.
    pub(crate) clock: SharedTime,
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
            spec: spec.clone(),
            placement: Placement::new(seed, spec.strategy, ids),
            workers: workers.collect(),
            census: Census::default(),
            queue: Queue::default(),
            growth: Mutex::default(),
            court: Mutex::default(),
            clock: SharedTime::default(),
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
        let layers = self.spec.layers.iter().enumerate();
        layers.map(|(number, layer)| (layer.name.as_str(), self.placement.workers_of(number)))
    }

    pub fn layer_name(&self, worker: usize) -> &str {
        &self.spec.layers[self.workers[worker].layer()].name
    }

    /// Places a tenant. The caller keeps the state while the tenant is active, and for as long as
    /// anything else holds it. The pool itself keeps that of a tenant with a case against it.
    pub fn tenant(&self, name: &str, policy: TenantPolicy) -> Arc<Tenant> {
        let id = self.placement.tenant_hash(name);
        let known = self.court.lock().tenant(id);
        known.unwrap_or_else(|| {
            let grown_size = self.spec.growth.max_shard_size(policy.shard_size);
            let reach = self.placement.reach(name, policy.shard_size, grown_size);
            Arc::new(Tenant::new(name, id, policy, reach, Budget::new(&self.spec.retry)))
        })
    }

    /// Takes in a probe's result. Returns the worker's new health if it changed.
    pub fn record_probe(&self, worker: usize, probe: Probe, now: Time) -> Option<Health> {
        self.workers[worker].record(probe, now, &self.spec.health)
    }

    pub fn is_ramping(&self, worker: usize, now: Time) -> bool {
        self.workers[worker].condition.lock().ramp_share(now, self.spec.health.ramp) < 1.0
    }

    /// The slots of those of these workers that are in service. `None` if any has no limit.
    pub(crate) fn slots(&self, workers: impl Iterator<Item = usize>) -> Option<u64> {
        let live = workers.map(|worker| &self.workers[worker]).filter(|worker| worker.in_service());
        live.map(|worker| worker.capacity().map(u64::from)).sum()
    }
}
