//! Placement, version 1. Other programs recompute it, so it is a format: see `docs/placement.md`.

use std::cmp::Reverse;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed as xxh3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// Each tenant draws its own workers.
    #[default]
    Shuffle,
    /// Workers form fixed groups, and each tenant draws a group.
    Partition,
}

/// Where tenants go in one pool. It knows nothing of health: replacing a dead member of a shard
/// would walk a poison tenant through the fleet.
///
/// Workers are numbered layer after layer, in the order given.
pub struct Placement {
    key: u64,
    strategy: Strategy,
    layers: Vec<Layer>,
}

struct Layer {
    name: String,
    first: usize,
    /// The workers' numbers and hashes, by id.
    workers: Vec<(usize, u64)>,
}

impl Placement {
    pub fn new<'a>(
        seed: &str,
        strategy: Strategy,
        layers: impl IntoIterator<Item = (&'a str, Vec<&'a str>)>,
    ) -> Self {
        let key = xxh3(seed.as_bytes(), 0);
        let mut first = 0;
        let layers = layers.into_iter().map(|(name, ids)| {
            let mut by_id: Vec<_> = ids.into_iter().zip(first..).collect();
            by_id.sort_unstable();
            let workers = by_id.iter().map(|&(id, n)| (n, member_hash(key, name, id))).collect();
            let layer = Layer { name: name.to_owned(), first, workers };
            first += layer.workers.len();
            layer
        });
        Self { key, strategy, layers: layers.collect() }
    }

    /// The tenant's workers in one layer, by rank.
    ///
    /// With [`Strategy::Shuffle`], adding or removing one worker changes at most one member, and
    /// a larger `shard_size` only appends members.
    pub fn shard(&self, tenant: &str, layer: usize, shard_size: usize) -> Vec<usize> {
        self.scored_shard(self.tenant_hash(tenant), &self.layers[layer], shard_size).1
    }

    /// All the tenant's workers, in the order in which steering prefers them: every layer's first
    /// rank, then every layer's second. Each tenant has its own order of layers.
    pub fn footprint(&self, tenant: &str, shard_size: usize) -> Vec<usize> {
        let tenant = self.tenant_hash(tenant);
        let mut shards: Vec<_> =
            self.layers.iter().map(|layer| self.scored_shard(tenant, layer, shard_size)).collect();
        shards.sort_by_key(|&(order, _)| order);
        let ranks = shards.iter().map(|(_, shard)| shard.len()).max().unwrap_or(0);
        let at_rank = |rank| shards.iter().filter_map(move |(_, shard)| shard.get(rank).copied());
        (0..ranks).flat_map(at_rank).collect()
    }

    pub(crate) fn workers_of(&self, layer: usize) -> Range<usize> {
        let layer = &self.layers[layer];
        layer.first..layer.first + layer.workers.len()
    }

    fn tenant_hash(&self, tenant: &str) -> u64 {
        xxh3(tenant.as_bytes(), self.key)
    }

    /// A shard with its best score, which orders the layers: a larger layer comes first more often.
    fn scored_shard(&self, tenant: u64, layer: &Layer, size: usize) -> (Reverse<u64>, Vec<usize>) {
        let members = match self.strategy {
            Strategy::Shuffle => &layer.workers[..],
            Strategy::Partition => self.group(tenant, layer, size),
        };
        // The position breaks ties, since members are sorted by id.
        let mut ranking: Vec<_> = (members.iter().enumerate())
            .map(|(position, &(_, hash))| (Reverse(score(tenant, hash)), position))
            .collect();
        if self.strategy == Strategy::Shuffle && size < ranking.len() {
            ranking.select_nth_unstable(size);
            ranking.truncate(size);
        }
        ranking.sort_unstable();
        let best = ranking.first().map_or(Reverse(0), |&(score, _)| score);
        (best, ranking.iter().map(|&(_, position)| members[position].0).collect())
    }

    /// The tenant's group of `size` workers. The remainder joins the last group.
    fn group<'a>(&self, tenant: u64, layer: &'a Layer, size: usize) -> &'a [(usize, u64)] {
        let groups = (layer.workers.len() / size.max(1)).max(1);
        let rank = |group: &usize| {
            let id = format!("#{group}");
            (Reverse(score(tenant, member_hash(self.key, &layer.name, &id))), id)
        };
        let best = (0..groups).min_by_key(rank).unwrap_or(0);
        let end = if best + 1 == groups { layer.workers.len() } else { (best + 1) * size };
        &layer.workers[best * size..end]
    }
}

fn member_hash(key: u64, layer: &str, id: &str) -> u64 {
    xxh3(&[layer.as_bytes(), b"\0", id.as_bytes()].concat(), key)
}

fn score(tenant: u64, member: u64) -> u64 {
    xxh3(&member.to_le_bytes(), tenant)
}
