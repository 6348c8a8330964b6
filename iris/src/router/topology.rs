//! What placement depends on: the seed, the layers and their workers.

use std::fmt;

use iris_core::{LayerSpec, PoolSpec, WorkerSpec};

use super::{Worker, reject_zero};
use crate::Error;

/// One pool's layers and workers, and how tenants are placed on them.
///
/// Given the same seed, strategy, shard size, layer names and worker ids, it places every tenant
/// where the `iris` command does.
///
/// ```
/// let topology = iris::Topology::builder("a secret")
///     .layer("host-a", (8001..=8008).map(|port| format!("10.0.0.1:{port}")))
///     .layer("host-b", (8001..=8008).map(|port| format!("10.0.0.2:{port}")))
///     .worker_capacity(16)
///     .build()?;
/// assert_eq!(topology.workers().len(), 16);
/// # Ok::<(), iris::Error>(())
/// ```
#[derive(Clone)]
pub struct Topology {
    pub(super) seed: String,
    strategy: Strategy,
    pub(super) shard_size: usize,
    worker_capacity: Option<u32>,
    workers: Vec<Worker>,
}

/// How a tenant's shard is drawn from a layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Each tenant draws its own workers. Adding or removing a worker changes at most one member of
    /// any shard.
    #[default]
    Shuffle,
    /// Workers form fixed groups, and each tenant draws a group.
    Partition,
}

/// Made by [`Topology::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TopologyBuilder(Topology);

impl Topology {
    /// Keep `seed` secret, and the same on every router: whoever knows it can pick a name that
    /// shares a victim's shards.
    pub fn builder(seed: impl Into<String>) -> TopologyBuilder {
        TopologyBuilder(Self {
            seed: seed.into(),
            strategy: Strategy::default(),
            shard_size: 2,
            worker_capacity: None,
            workers: Vec::new(),
        })
    }

    /// Sorted by layer and id.
    pub fn workers(&self) -> &[Worker] {
        &self.workers
    }

    pub(super) fn layers(&self) -> impl Iterator<Item = (&str, &[Worker])> {
        let layers = self.workers.chunk_by(|a, b| a.layer() == b.layer());
        layers.map(|workers| (workers[0].layer(), workers))
    }

    pub(super) fn strategy(&self) -> iris_core::Strategy {
        match self.strategy {
            Strategy::Shuffle => iris_core::Strategy::Shuffle,
            Strategy::Partition => iris_core::Strategy::Partition,
        }
    }

    /// These workers under the policies of `base`.
    pub(super) fn spec(&self, base: &PoolSpec) -> PoolSpec {
        let spec = |worker: &Worker| WorkerSpec::new(worker.id().to_owned(), self.worker_capacity);
        let layers = self.layers().map(|(name, workers)| LayerSpec {
            name: name.to_owned(),
            workers: workers.iter().map(spec).collect(),
        });
        PoolSpec { strategy: self.strategy(), layers: layers.collect(), ..base.clone() }
    }
}

/// Leaves out the seed.
impl fmt::Debug for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topology")
            .field("strategy", &self.strategy)
            .field("shard_size", &self.shard_size)
            .field("worker_capacity", &self.worker_capacity)
            .field("workers", &self.workers)
            .finish_non_exhaustive()
    }
}

impl TopologyBuilder {
    /// Adds workers, by id, to a layer: a fault domain such as a server or a zone. Every tenant gets
    /// a shard in every layer. Order has no effect, and ids are taken as they are spelled.
    pub fn layer(mut self, name: &str, ids: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.0.workers.extend(ids.into_iter().map(|id| Worker::new(name, id.as_ref())));
        self
    }

    /// How many workers of each layer a tenant gets. The default is 2.
    pub fn shard_size(mut self, workers: usize) -> Self {
        self.0.shard_size = workers;
        self
    }

    /// The default is [`Strategy::Shuffle`].
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.0.strategy = strategy;
        self
    }

    /// How many leases one worker handles at once. Without it nothing waits and there are no fair
    /// shares, so a flood can bury a worker.
    pub fn worker_capacity(mut self, leases: u32) -> Self {
        self.0.worker_capacity = Some(leases);
        self
    }

    /// A topology may have no workers, as before discovery has found any.
    ///
    /// # Errors
    ///
    /// If a number is zero, the seed or a name is empty, a name has control characters, or a layer
    /// has the same id twice.
    pub fn build(self) -> Result<Topology, Error> {
        let Self(mut topology) = self;
        if topology.seed.is_empty() {
            return Err(Error::new("the seed is empty", "use a long random secret"));
        }
        reject_zero("shard_size", topology.shard_size == 0)?;
        reject_zero("worker_capacity", topology.worker_capacity == Some(0))?;
        topology.workers.sort_unstable();
        let names = || topology.workers.iter().flat_map(|worker| [worker.layer(), worker.id()]);
        if let Some(name) = names().find(|name| name.is_empty() || name.contains(char::is_control))
        {
            return Err(Error::new(
                format!("{name:?} cannot be a layer's name or a worker's id"),
                "use at least one character, and no control characters",
            ));
        }
        if let Some(twins) = topology.workers.windows(2).find(|pair| pair[0] == pair[1]) {
            let cause = format!("worker {} is listed twice", twins[0]);
            return Err(Error::new(cause, "give each worker of a layer its own id"));
        }
        Ok(topology)
    }
}
