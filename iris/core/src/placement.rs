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
    layers: Vec<RankedLayer>,
}

struct RankedLayer {
    name: String,
    /// The workers' numbers and hashes, by id.
    workers: Vec<(usize, u64)>,
}

/// A worker's score and its position in its layer, which breaks ties since workers are sorted by id.
type Ranked = (Reverse<u64>, usize);

impl Placement {
    pub fn new<'a>(
        seed: &str,
        strategy: Strategy,
        layers: impl IntoIterator<Item = (&'a str, Vec<&'a str>)>,
    ) -> Self {
        let mut numbers = 0..;
        let layers = layers.into_iter();
        Self::numbered(
            seed,
            strategy,
            layers.map(|(name, ids)| (name, ids.into_iter().zip(&mut numbers).collect())),
        )
    }

    /// For workers that have numbers already.
    pub(crate) fn numbered<'a>(
        seed: &str,
        strategy: Strategy,
        layers: impl Iterator<Item = (&'a str, Vec<(&'a str, usize)>)>,
    ) -> Self {
        let key = xxh3(seed.as_bytes(), 0);
        let layers = layers.map(|(name, mut by_id)| {
            by_id.sort_unstable();
            let workers = by_id.iter().map(|&(id, n)| (n, member_hash(key, name, id))).collect();
            RankedLayer { name: name.to_owned(), workers }
        });
        Self { key, strategy, layers: layers.collect() }
    }

    /// The tenant's workers in one layer, by rank.
    ///
    /// With [`Strategy::Shuffle`], adding or removing one worker changes at most one member, and
    /// a larger `shard_size` only appends members.
    pub fn shard(&self, tenant: &str, layer: usize, shard_size: usize) -> Vec<usize> {
        let layer = &self.layers[layer];
        let mut ranking = Vec::new();
        self.rank(self.tenant_hash(tenant), layer, shard_size, &mut ranking);
        ranking.iter().map(|&(_, position)| layer.workers[position].0).collect()
    }

    /// All the tenant's workers, in the order in which steering prefers them: every layer's first
    /// rank, then every layer's second. Each tenant has its own order of layers.
    pub fn footprint(&self, tenant: &str, shard_size: usize) -> Vec<usize> {
        self.footprint_with_growth(tenant, shard_size, shard_size).0
    }

    /// The footprint followed by the ranks that growth may add, and the footprint's own length.
    /// A shard may grow to `grown_size`, but not past half of its layer.
    pub(crate) fn footprint_with_growth(
        &self,
        tenant: &str,
        shard_size: usize,
        grown_size: usize,
    ) -> (Vec<usize>, usize) {
        let tenant = self.tenant_hash(tenant);
        let grows = self.strategy == Strategy::Shuffle;
        let size = |layer: &RankedLayer| match grows {
            true => grown_size.min(layer.workers.len() / 2).max(shard_size),
            false => shard_size,
        };

        let mut ranking = Vec::new();
        let mut shards = Vec::with_capacity(self.layers.len());
        for layer in &self.layers {
            let start = ranking.len();
            self.rank(tenant, layer, size(layer), &mut ranking);
            // The best score orders the layers: a larger layer comes first more often.
            let order = ranking.get(start).map_or(Reverse(0), |&(score, _)| score);
            shards.push((order, layer, start..ranking.len()));
        }
        shards.sort_by_key(|&(order, ..)| order);

        let sizes = || shards.iter().map(|(.., shard)| shard.len());
        let mut workers = Vec::with_capacity(ranking.len());
        for rank in 0..sizes().max().unwrap_or(0) {
            workers.extend(shards.iter().filter_map(|(_, layer, shard)| {
                shard.clone().nth(rank).map(|member| layer.workers[ranking[member].1].0)
            }));
        }
        (workers, sizes().map(|size| if grows { size.min(shard_size) } else { size }).sum())
    }

    pub(crate) fn tenant_hash(&self, tenant: &str) -> u64 {
        xxh3(tenant.as_bytes(), self.key)
    }

    /// Appends a shard to `ranking`, best first.
    fn rank(&self, tenant: u64, layer: &RankedLayer, size: usize, ranking: &mut Vec<Ranked>) {
        let (members, size) = match self.strategy {
            Strategy::Shuffle => (0..layer.workers.len(), size),
            Strategy::Partition => (self.group(tenant, layer, size), usize::MAX),
        };
        let mut scored = (layer.workers[members.clone()].iter().zip(members))
            .map(|(&(_, hash), position)| (Reverse(score(tenant, hash)), position));

        let start = ranking.len();
        ranking.extend(scored.by_ref().take(size));
        let shard = &mut ranking[start..];
        shard.sort_unstable();
        let Some(last) = shard.len().checked_sub(1) else { return };

        // Few of the rest beat the worst so far, so most cost one comparison. On a tie the earlier stays.
        for candidate in scored {
            if candidate.0 < shard[last].0 {
                let mut rank = last;
                while rank > 0 && candidate.0 < shard[rank - 1].0 {
                    shard[rank] = shard[rank - 1];
                    rank -= 1;
                }
                shard[rank] = candidate;
            }
        }
    }

    /// The positions of the tenant's group of `size` workers. The remainder joins the last group.
    fn group(&self, tenant: u64, layer: &RankedLayer, size: usize) -> Range<usize> {
        let groups = (layer.workers.len() / size.max(1)).max(1);
        let rank = |group: &usize| {
            let id = format!("#{group}");
            (Reverse(score(tenant, member_hash(self.key, &layer.name, &id))), id)
        };
        let best = (0..groups).min_by_key(rank).unwrap_or(0);
        let end = if best + 1 == groups { layer.workers.len() } else { (best + 1) * size };
        best * size..end
    }
}

fn member_hash(key: u64, layer: &str, id: &str) -> u64 {
    xxh3(&[layer.as_bytes(), b"\0", id.as_bytes()].concat(), key)
}

fn score(tenant: u64, member: u64) -> u64 {
    xxh3(&member.to_le_bytes(), tenant)
}
