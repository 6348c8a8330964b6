//! The shape of a pool.

use std::collections::BTreeMap;

use num_bigint::BigUint;

use super::big::choose;
use super::cover::Cover;
use crate::error::{Error, within};

// Far beyond real fleets, and small enough that the slowest answer takes seconds.
pub(crate) const MAX_LAYERS: u32 = 1000;
pub(crate) const MAX_WORKERS: u32 = 1_000_000;
pub(crate) const MAX_SHARD_SIZE: u32 = 128;
pub(crate) const MAX_FOOTPRINT: u32 = 30_000;

/// The size of each layer of a pool, and the shard size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    layers: Vec<u32>,
    shard_size: u32,
}

impl Layout {
    /// Takes the number of workers in each layer. As in the router, a layer that is smaller than
    /// the shard is used whole.
    ///
    /// # Errors
    /// If a count is zero, the shard is larger than every layer, or there are over 1,000 layers,
    /// 1,000,000 workers, 128 workers in a shard or 30,000 in a footprint.
    pub fn new(layers: impl IntoIterator<Item = u32>, shard_size: u32) -> Result<Self, Error> {
        let layers: Vec<_> = layers.into_iter().take(MAX_LAYERS as usize + 1).collect();
        within("the number of layers", layers.len(), 1..=MAX_LAYERS as usize)?;
        for &workers in &layers {
            within("the number of workers in a layer", workers, 1..=MAX_WORKERS)?;
        }
        within("the shard size", shard_size, 1..=MAX_SHARD_SIZE)?;
        let layout = Self { layers, shard_size };
        if shard_size > layout.largest_layer() {
            let largest = layout.largest_layer();
            return Err(Error::new(
                format!("a shard of {shard_size} workers does not fit in a layer of {largest}"),
                "lower the shard size, or put more workers in each layer",
            ));
        }
        within("the number of workers in all layers", layout.workers(), 1..=MAX_WORKERS)?;
        within("the number of workers in a footprint", layout.footprint(), 1..=MAX_FOOTPRINT)?;
        Ok(layout)
    }

    /// The number of workers in each layer.
    pub fn layers(&self) -> &[u32] {
        &self.layers
    }

    /// The number of workers that a tenant has in one layer.
    pub fn shard_size(&self) -> u32 {
        self.shard_size
    }

    /// The number of workers in all layers.
    pub fn workers(&self) -> u32 {
        self.layers.iter().sum()
    }

    /// The number of workers that a tenant has in all layers.
    pub fn footprint(&self) -> u32 {
        self.layers.iter().map(|&workers| workers.min(self.shard_size)).sum()
    }

    pub(crate) fn distinct_footprints(&self) -> BigUint {
        let shards =
            |(cover, layers): (Cover, _)| choose(cover.workers, cover.shard_size).pow(layers);
        self.covers(0).map(shards).product()
    }

    pub(super) fn largest_layer(&self) -> u32 {
        self.layers.iter().copied().max().unwrap_or(0)
    }

    /// One for each size of layer, with the number of layers that have it.
    pub(super) fn covers(&self, bad_tenants: u32) -> impl Iterator<Item = (Cover, u32)> {
        let mut sizes = BTreeMap::<u32, u32>::new();
        for &workers in &self.layers {
            *sizes.entry(workers).or_default() += 1;
        }
        sizes.into_iter().map(move |(workers, layers)| {
            (Cover { workers, shard_size: self.shard_size.min(workers), bad_tenants }, layers)
        })
    }
}
