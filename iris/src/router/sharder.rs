//! Placement alone.

use std::fmt;

use iris_core::Placement;

use super::{Topology, Worker, lower_case};

/// Looks up where tenants are placed. It has no state and no thread, and knows nothing of health.
///
/// ASCII letters in a tenant's name are taken in lower case.
///
/// ```
/// use iris::{Sharder, Topology};
///
/// let ids = (8001..=8008).map(|port| format!("10.0.0.1:{port}"));
/// let sharder = Sharder::new(Topology::builder("iris").layer("host-a", ids).build()?);
///
/// let shard = sharder.shard("acme", "host-a");
/// assert_eq!([shard[0].id(), shard[1].id()], ["10.0.0.1:8004", "10.0.0.1:8005"]);
/// # Ok::<(), iris::Error>(())
/// ```
pub struct Sharder {
    topology: Topology,
    placement: Placement,
}

impl Sharder {
    /// For a tenant that has a shard size of its own, use a topology with that size.
    pub fn new(topology: Topology) -> Self {
        let layers = topology
            .layers()
            .map(|(name, workers)| (name, workers.iter().map(Worker::id).collect()));
        Self { placement: Placement::new(&topology.seed, topology.strategy(), layers), topology }
    }

    /// The tenant's workers in one layer, by rank. Empty if there is no such layer.
    pub fn shard(&self, tenant: &str, layer: &str) -> Vec<Worker> {
        let tenant = lower_case(tenant);
        let size = self.topology.shard_size;
        let layer = self.topology.layers().position(|(name, _)| name == layer);
        self.named(
            layer.map(|layer| self.placement.shard(&tenant, layer, size)).unwrap_or_default(),
        )
    }

    /// The tenant's workers in all layers: every layer's first rank, then every layer's second.
    pub fn footprint(&self, tenant: &str) -> Vec<Worker> {
        self.named(self.placement.footprint(&lower_case(tenant), self.topology.shard_size))
    }

    fn named(&self, numbers: Vec<usize>) -> Vec<Worker> {
        numbers.into_iter().map(|number| self.topology.workers()[number].clone()).collect()
    }
}

impl fmt::Debug for Sharder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sharder").field(&self.topology).finish()
    }
}
