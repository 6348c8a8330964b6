//! Who moves between two configs.

use std::cmp::Reverse;

use foldhash::HashMap;
use iris_config::Setup;
use serde::Serialize;

use crate::tenant_set::{Placer, TenantTraffic, map_in_parallel};

/// A worker is the same in both configs if all three names are.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct WorkerKey<'a> {
    pub(crate) pool: &'a str,
    pub(crate) layer: &'a str,
    pub(crate) id: &'a str,
}

#[derive(Serialize)]
pub(crate) struct PlacementDiff<'a> {
    pub(crate) seed_changed: bool,
    pub(crate) workers_added: usize,
    pub(crate) workers_removed: usize,
    pub(crate) tenants_added: usize,
    pub(crate) tenants_removed: usize,
    /// Those in both configs. The figures below are about them.
    pub(crate) tenants: usize,
    /// Their footprints differ in any way.
    pub(crate) tenants_moved: usize,
    pub(crate) tenants_keeping_no_worker: usize,
    /// The share of traffic that goes to another worker, if each tenant's is spread evenly.
    pub(crate) traffic_share_moved: f64,
    /// How many tenants lose 0, 1, 2 and so on of their workers.
    pub(crate) tenants_by_workers_lost: Vec<usize>,
    /// By the number of workers lost, then by traffic.
    pub(crate) moves: Vec<Move<'a>>,
}

#[derive(Serialize)]
pub(crate) struct Move<'a> {
    pub(crate) tenant: &'a str,
    pub(crate) kept: usize,
    pub(crate) lost: Vec<WorkerKey<'a>>,
    pub(crate) gained: Vec<WorkerKey<'a>>,
}

/// The workers of both configs, numbered alike.
#[derive(Default)]
struct WorkerNumbering<'a> {
    numbers: HashMap<WorkerKey<'a>, usize>,
    names: Vec<WorkerKey<'a>>,
}

/// A config's pools, each with the common numbers of its workers.
struct Side<'a>(Vec<(Placer<'a>, Vec<usize>)>);

struct FootprintChange {
    kept: usize,
    lost: usize,
    gained: usize,
}

impl<'a> PlacementDiff<'a> {
    pub(crate) fn new(
        (old, old_tenants): (&'a Setup, &'a [TenantTraffic<'a>]),
        (new, new_tenants): (&'a Setup, &'a [TenantTraffic<'a>]),
        top: usize,
    ) -> Self {
        let mut numbering = WorkerNumbering::default();
        let before = Side::new(old, &mut numbering);
        let after = Side::new(new, &mut numbering);
        let by_name: HashMap<_, _> = old_tenants.iter().map(|t| (t.name.as_str(), t)).collect();
        let both: Vec<_> = (new_tenants.iter())
            .filter_map(|tenant| Some((*by_name.get(tenant.name.as_str())?, tenant)))
            .collect();
        let changes = map_in_parallel(&both, |(old, new)| {
            let old = before.footprint(old);
            let new = after.footprint(new);
            let lost = missing(&old, &new).count();
            FootprintChange { kept: old.len() - lost, lost, gained: missing(&new, &old).count() }
        });

        let mut moved: Vec<_> = (both.iter().zip(&changes))
            .filter(|(_, change)| change.lost + change.gained > 0)
            .collect();
        moved.sort_by_key(|(_, change)| Reverse(change.lost));
        let traffic: f64 = both.iter().map(|(_, tenant)| tenant.traffic).sum();
        let shifted: f64 = moved.iter().map(|((_, t), change)| t.traffic * change.share()).sum();
        let mut by_lost = vec![0; moved.first().map_or(0, |(_, change)| change.lost) + 1];
        for change in &changes {
            by_lost[change.lost] += 1;
        }
        let detail = |&(&(old, new), change): &(
            &(&TenantTraffic<'_>, &'a TenantTraffic<'a>),
            &FootprintChange,
        )| {
            let from = before.footprint(old);
            let to = after.footprint(new);
            let names = |a, b| missing(a, b).map(|worker| numbering.names[worker]).collect();
            let lost = names(&from, &to);
            let gained = names(&to, &from);
            Move { tenant: &new.name, kept: change.kept, lost, gained }
        };
        Self {
            seed_changed: old.config.seed.expose() != new.config.seed.expose(),
            workers_added: numbering.names.len() - before.workers(),
            workers_removed: numbering.names.len() - after.workers(),
            tenants_added: new_tenants.len() - both.len(),
            tenants_removed: old_tenants.len() - both.len(),
            tenants: both.len(),
            tenants_moved: moved.len(),
            tenants_keeping_no_worker: moved.iter().filter(|(_, change)| change.kept == 0).count(),
            traffic_share_moved: if shifted > 0.0 { shifted / traffic } else { 0.0 },
            tenants_by_workers_lost: by_lost,
            moves: moved.iter().take(top).map(detail).collect(),
        }
    }
}

impl FootprintChange {
    /// A kept worker keeps the smaller of its two shares of the tenant's traffic.
    fn share(&self) -> f64 {
        let moved = self.lost.max(self.gained);
        moved as f64 / (self.kept + moved) as f64
    }
}

impl<'a> WorkerNumbering<'a> {
    fn number(&mut self, name: WorkerKey<'a>) -> usize {
        *self.numbers.entry(name).or_insert_with(|| {
            self.names.push(name);
            self.names.len() - 1
        })
    }
}

impl<'a> Side<'a> {
    fn new(config: &'a Setup, numbering: &mut WorkerNumbering<'a>) -> Self {
        let pools = Placer::all(config).map(|placer| {
            let pool = placer.pool.name.as_str();
            let names = placer.workers().map(|w| WorkerKey { pool, layer: w.layer, id: w.id });
            let numbers = names.map(|name| numbering.number(name)).collect();
            (placer, numbers)
        });
        Self(pools.collect())
    }

    fn workers(&self) -> usize {
        self.0.iter().map(|(_, numbers)| numbers.len()).sum()
    }

    /// The tenant's workers in all its pools, in rising order.
    fn footprint(&self, tenant: &TenantTraffic<'_>) -> Vec<usize> {
        let mut workers = Vec::new();
        for (placer, numbers) in self.0.iter().filter(|(placer, _)| placer.serves(tenant)) {
            workers.extend(placer.footprint(tenant).iter().map(|&w| numbers[w as usize]));
        }
        workers.sort_unstable();
        workers
    }
}

fn missing<'a>(these: &'a [usize], from: &'a [usize]) -> impl Iterator<Item = usize> {
    these.iter().copied().filter(|worker| from.binary_search(worker).is_err())
}
