//! What a pool is made from, and how much of each worker one router may use.

use crate::{
    AdmissionPolicy, Exemptions, GrowthPolicy, HealthPolicy, QuarantinePolicy, RetryPolicy,
    Strategy,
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
    pub exemptions: Exemptions,
    /// The layer that a sidecar prefers.
    pub local_layer: Option<String>,
    /// The routers besides this one that share the workers' capacity.
    pub other_routers: u32,
    /// Whether a capacity that is not given is learned, and what streams cost is found out. The caller
    /// must then send the probes that ticks ask for.
    pub learns_capacity: bool,
}

#[derive(Clone, Debug)]
pub struct LayerSpec {
    pub name: String,
    pub workers: Vec<WorkerSpec>,
}

#[derive(Clone, Debug, Default)]
pub struct WorkerSpec {
    pub id: String,
    /// Requests that it handles at once, if known.
    pub capacity: Option<u32>,
    /// When this changes, another process has taken the id, and nothing learnt applies to it.
    pub incarnation: u64,
    pub readiness: Readiness,
}

/// What whoever lists a worker says of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    #[default]
    Ready,
    /// It keeps its rank, and gets no traffic.
    Unready,
    /// It has no rank, and is the last resort of the tenants whose shard it would be in.
    Terminating,
}

impl WorkerSpec {
    pub fn new(id: String, capacity: Option<u32>) -> Self {
        Self { id, capacity, ..Self::default() }
    }
}

impl PoolSpec {
    /// This router's slots at a worker in `layer`. All routers' add up to no more than its capacity,
    /// except that each has at least one.
    ///
    /// Half of a worker belongs to the sidecars of its own layer. An equal share would leave a
    /// sidecar in a large fleet next to nothing of the workers that it is there to use.
    pub fn slots(&self, layer: &str, capacity: u32) -> u32 {
        let routers = self.other_routers.saturating_add(1);
        let near = routers.div_ceil(self.layers.len().max(1) as u32);
        let local = self.local_layer.as_deref();
        let is_sidecar = self.layers.iter().any(|layer| Some(layer.name.as_str()) == local);
        if !is_sidecar || near == routers {
            return (capacity / routers).max(1);
        }

        let half = capacity / 2;
        let far = routers - near;
        let each_far = (half / far).max(1);
        match local == Some(layer) {
            true => ((capacity - each_far.saturating_mul(far).min(half)) / near).max(1),
            false => each_far,
        }
    }
}
