//! Who is hurt when given tenants, workers and layers fail together.

use serde::Serialize;

use super::{PlacedPool, WorkerLoad, hottest};

/// A failed tenant takes down its whole footprint, and sends nothing more.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Faults {
    pub(crate) tenants: Vec<String>,
    pub(crate) workers: Vec<String>,
    pub(crate) layers: Vec<String>,
}

/// The failed tenants themselves are not counted.
#[derive(Serialize)]
pub(crate) struct Outage<'a> {
    pub(crate) failed: Faults,
    pub(crate) workers_down: usize,
    /// They lose at least one worker.
    pub(crate) tenants_hit: usize,
    pub(crate) traffic_share_hit: f64,
    /// They lose every worker.
    pub(crate) tenants_down: usize,
    pub(crate) traffic_share_down: f64,
    pub(crate) hottest_survivor: Option<WorkerLoad<'a>>,
    /// By the share of its footprint that each loses, then by traffic.
    pub(crate) worst_hit: Vec<Victim<'a>>,
}

#[derive(Serialize)]
pub(crate) struct Victim<'a> {
    pub(crate) tenant: &'a str,
    pub(crate) workers_lost: usize,
    pub(crate) footprint: usize,
    pub(crate) traffic: f64,
}

impl Faults {
    pub(crate) fn is_empty(&self) -> bool {
        self.tenants.is_empty() && self.workers.is_empty() && self.layers.is_empty()
    }
}

impl<'a> PlacedPool<'a> {
    pub(crate) fn outage(&self, faults: Faults, top: usize) -> Outage<'a> {
        let is_in = |names: &[String], name: &str| names.iter().any(|known| known == name);
        let mut down: Vec<_> = (self.workers.iter())
            .map(|worker| is_in(&faults.workers, worker.id) || is_in(&faults.layers, worker.layer))
            .collect();
        let (culprits, others): (Vec<_>, Vec<_>) =
            (0..self.tenants.len()).partition(|&n| is_in(&faults.tenants, &self.tenants[n].name));
        for &worker in culprits.iter().flat_map(|&n| &self.footprints[n]) {
            down[worker as usize] = true;
        }

        let victim = |n: usize| Victim {
            tenant: &self.tenants[n].name,
            workers_lost: self.footprints[n].iter().filter(|&&w| down[w as usize]).count(),
            footprint: self.footprints[n].len(),
            traffic: self.tenants[n].traffic,
        };
        let mut hit: Vec<_> =
            others.into_iter().map(victim).filter(|v| v.workers_lost > 0).collect();
        hit.sort_by(|a, b| (b.workers_lost * a.footprint).cmp(&(a.workers_lost * b.footprint)));
        let tenants_down = hit.partition_point(|victim| victim.workers_lost == victim.footprint);
        let share = |victims: &[Victim<'_>]| self.share(victims.iter().map(|v| v.traffic).sum());

        let mut survivors = self.loads_without(&down, &culprits);
        survivors.retain(|worker| worker.tenants > 0);
        Outage {
            failed: faults,
            workers_down: down.iter().filter(|&&is_down| is_down).count(),
            tenants_hit: hit.len(),
            traffic_share_hit: share(&hit),
            tenants_down,
            traffic_share_down: share(&hit[..tenants_down]),
            hottest_survivor: hottest(survivors, 1).pop(),
            worst_hit: hit.into_iter().take(top).collect(),
        }
    }
}
