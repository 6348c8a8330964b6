//! The real placement of real tenants in one pool.

mod outage;
mod pairs;

pub(crate) use outage::{Faults, Outage};
use serde::Serialize;

use crate::tenant_set::{PlacedWorker, Placer, TenantTraffic, map_in_parallel};

/// A pool with its tenants placed. A tenant's traffic is taken to spread evenly over its live workers.
pub(crate) struct PlacedPool<'a> {
    pub(crate) workers: Vec<PlacedWorker<'a>>,
    /// Busiest first.
    pub(crate) tenants: Vec<&'a TenantTraffic<'a>>,
    footprints: Vec<Vec<u32>>,
    traffic: f64,
}

#[derive(Clone, Serialize)]
pub(crate) struct WorkerLoad<'a> {
    pub(crate) id: &'a str,
    pub(crate) layer: &'a str,
    pub(crate) tenants: usize,
    pub(crate) traffic: f64,
    /// Its traffic over its fair share, which follows capacity if every worker's is known.
    pub(crate) load: f64,
}

#[derive(Serialize)]
pub(crate) struct Entanglement<'a> {
    /// Tenants whose footprint is another's too.
    pub(crate) tenants_with_a_twin: usize,
    /// Whether it is proven that no pair left out shares more workers than one that is listed.
    pub(crate) exhaustive: bool,
    pub(crate) pairs: Vec<TenantPair<'a>>,
}

#[derive(Serialize)]
pub(crate) struct TenantPair<'a> {
    pub(crate) tenants: [&'a str; 2],
    pub(crate) shared_workers: usize,
    pub(crate) footprints: [usize; 2],
}

impl<'a> PlacedPool<'a> {
    pub(crate) fn new(placer: &Placer<'a>, tenants: &'a [TenantTraffic<'a>]) -> Self {
        let tenants: Vec<_> = tenants.iter().filter(|tenant| placer.serves(tenant)).collect();
        Self {
            workers: placer.workers().collect(),
            footprints: map_in_parallel(&tenants, |tenant| placer.footprint(tenant)),
            traffic: tenants.iter().map(|tenant| tenant.traffic).sum(),
            tenants,
        }
    }

    /// Every worker, in the order of the config.
    pub(crate) fn loads(&self) -> Vec<WorkerLoad<'a>> {
        self.loads_without(&vec![false; self.workers.len()], &[])
    }

    pub(crate) fn entanglement(&self, top: usize) -> Entanglement<'a> {
        let closest = pairs::closest(&self.footprints, self.workers.len(), top);
        let pair = |pair: &pairs::IndexPair| TenantPair {
            tenants: pair.tenants.map(|tenant| self.tenants[tenant].name.as_str()),
            shared_workers: pair.shared,
            footprints: pair.tenants.map(|tenant| self.footprints[tenant].len()),
        };
        Entanglement {
            tenants_with_a_twin: closest.twins,
            exhaustive: closest.exhaustive,
            pairs: closest.pairs.iter().map(pair).collect(),
        }
    }

    /// How many other tenants share 0, 1, 2 and so on of the busiest tenant's workers.
    pub(crate) fn overlap_with_busiest(&self) -> Vec<usize> {
        let Some((busiest, others)) = self.footprints.split_first() else { return Vec::new() };
        let mut tenants = vec![0; busiest.len() + 1];
        for other in others {
            tenants[pairs::shared(busiest, other)] += 1;
        }
        tenants
    }

    /// The loads while some workers are `down` and the `absent` tenants send nothing.
    fn loads_without(&self, down: &[bool], absent: &[usize]) -> Vec<WorkerLoad<'a>> {
        let mut carried = vec![(0, 0.0); self.workers.len()];
        for (n, footprint) in
            self.footprints.iter().enumerate().filter(|(n, _)| !absent.contains(n))
        {
            let live = footprint.iter().map(|&w| w as usize).filter(|&w| !down[w]);
            let each = self.tenants[n].traffic / live.clone().count() as f64;
            for worker in live {
                carried[worker].0 += 1;
                carried[worker].1 += each;
            }
        }
        let is_known = self.workers.iter().all(|worker| worker.capacity.is_some());
        let capacity =
            |w: &PlacedWorker<'_>| w.capacity.filter(|_| is_known).map_or(1.0, f64::from);
        let total: f64 = self.workers.iter().map(capacity).sum();
        let load = |(worker, (tenants, traffic)): (&PlacedWorker<'a>, _)| WorkerLoad {
            id: worker.id,
            layer: worker.layer,
            tenants,
            traffic,
            load: self.share(traffic) * total / capacity(worker),
        };
        self.workers.iter().zip(carried).map(load).collect()
    }

    fn share(&self, traffic: f64) -> f64 {
        if traffic > 0.0 { traffic / self.traffic } else { 0.0 }
    }
}

pub(crate) fn hottest(mut loads: Vec<WorkerLoad<'_>>, top: usize) -> Vec<WorkerLoad<'_>> {
    loads.sort_by(|a, b| b.load.total_cmp(&a.load));
    loads.truncate(top);
    loads
}
