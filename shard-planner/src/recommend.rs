//! The smallest layout that meets a target risk and carries the load.

use std::cmp::Reverse;
use std::iter;
use std::ops::RangeInclusive;

use crate::error::{Error, within};
use crate::odds::{Cover, MAX_BAD_TENANTS, MAX_FOOTPRINT, MAX_LAYERS, MAX_SHARD_SIZE, MAX_WORKERS};
use crate::{Layout, Probability};

/// One layer cannot survive its own loss, and few regions have more than four fault domains.
const DEFAULT_LAYERS: RangeInclusive<u32> = 2..=4;

/// Queues grow fast above it.
pub(crate) const DEFAULT_UTILIZATION: f64 = 0.8;

/// Keeps a load that fits exactly from being turned down over a decimal's rounding.
const SLACK: f64 = 1e-12;

/// What a pool must do. Loads are in workers: 12.5 is what keeps 12.5 workers fully busy.
///
/// ```
/// let plan = shard_planner::Goal::new(1000, 12.0, 0.01).layers(3).recommend()?;
/// assert_eq!((plan.layout.layers(), plan.layout.shard_size()), (&[8, 8, 8][..], 3));
/// # Ok::<(), shard_planner::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Goal {
    tenants: u64,
    peak_load: f64,
    risk: f64,
    bad_tenants: u32,
    layers: RangeInclusive<u32>,
    largest_tenant: Option<f64>,
    utilization: f64,
}

/// A layout that meets a [`Goal`]. Load is taken to spread evenly over live workers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recommendation {
    /// Its layers are all of one size.
    pub layout: Layout,
    /// An upper bound on the chance that any other tenant loses every worker: their number times
    /// [`Odds::total_loss`](crate::Odds::total_loss).
    pub risk: Probability,
    /// The share of capacity in use at peak.
    pub utilization: f64,
    /// The same with one layer lost. `None` if it is the only one.
    pub utilization_without_layer: Option<f64>,
    /// The same with one tenant's footprint lost.
    pub utilization_without_footprint: f64,
}

impl Goal {
    /// `risk` is the highest acceptable chance that any other tenant loses every worker.
    pub fn new(tenants: u64, peak_load: f64, risk: f64) -> Self {
        let layers = DEFAULT_LAYERS;
        let utilization = DEFAULT_UTILIZATION;
        Self { tenants, peak_load, risk, bad_tenants: 1, layers, largest_tenant: None, utilization }
    }

    /// How many of the tenants are bad at once. By default, one.
    #[must_use]
    pub fn bad_tenants(self, bad_tenants: u32) -> Self {
        Self { bad_tenants, ..self }
    }

    /// The number of fault domains. By default, the best of 2 to 4.
    #[must_use]
    pub fn layers(self, layers: u32) -> Self {
        Self { layers: layers..=layers, ..self }
    }

    /// The busiest tenant's load, which must fit in its footprint with a layer lost. By default,
    /// the mean.
    #[must_use]
    pub fn largest_tenant(self, load: f64) -> Self {
        Self { largest_tenant: Some(load), ..self }
    }

    /// The highest share of capacity in use with a layer or a footprint lost. By default, 0.8.
    #[must_use]
    pub fn max_utilization(self, utilization: f64) -> Self {
        Self { utilization, ..self }
    }

    /// The layout with the fewest workers; of those, the smallest footprint, then the most layers.
    /// A shard is at most half of its layer.
    ///
    /// # Errors
    /// If a value is out of range, or no layout of up to a million workers meets the goal.
    pub fn recommend(&self) -> Result<Recommendation, Error> {
        self.check()?;
        let mut best = None;
        for (layers, shard_size) in self.shapes() {
            let most = best.map_or(MAX_WORKERS, |(workers, _, _)| workers) / layers;
            if let Some(workers) = self.fewest_workers(layers, shard_size, most) {
                let found = (workers * layers, shard_size * layers, Reverse(layers));
                best = Some(best.map_or(found, |best| found.min(best)));
            }
        }
        let (workers, footprint, Reverse(layers)) = best.ok_or_else(|| {
            Error::new(
                format!(
                    "no layout of up to {MAX_WORKERS} workers, with shards of up to \
                     {MAX_SHARD_SIZE}, meets this goal"
                ),
                "accept more risk, use more layers, or split the load between pools",
            )
        })?;
        let each = workers / layers;
        let shard_size = footprint / layers;
        let load_on = |workers: u32| self.peak_load / f64::from(workers);
        Ok(Recommendation {
            layout: Layout::new(iter::repeat_n(each, layers as usize), shard_size)?,
            risk: self.risk_of(layers, each, shard_size),
            utilization: load_on(workers),
            utilization_without_layer: (layers > 1).then(|| load_on(workers - each)),
            utilization_without_footprint: load_on(workers - footprint),
        })
    }

    /// The lowest risk that a fleet of this size can reach, whatever the load.
    pub(crate) fn lowest_risk(&self, workers: u32) -> Probability {
        let possible = self.shapes().filter(|&(layers, size)| 2 * size <= workers / layers);
        let risks = possible.map(|(layers, size)| self.risk_of(layers, workers / layers, size));
        risks.fold(Probability::ONE, |lowest, risk| if risk < lowest { risk } else { lowest })
    }

    /// The workers that the load needs when nothing has failed.
    pub(crate) fn workers_for(&self, load: f64) -> u32 {
        (load / self.utilization * (1.0 - SLACK)).ceil() as u32
    }

    fn check(&self) -> Result<(), Error> {
        within("the number of bad tenants", self.bad_tenants, 1..=MAX_BAD_TENANTS)?;
        within("the number of layers", *self.layers.end(), 1..=MAX_LAYERS)?;
        let demand = |holds: bool, cause: &str, help: &str| match holds {
            true => Ok(()),
            false => Err(Error::new(cause, help)),
        };
        demand(
            self.tenants > self.bad_tenants.into(),
            "there is no tenant to protect",
            "give more tenants than bad tenants",
        )?;
        demand(
            self.peak_load > 0.0 && self.peak_load.is_normal(),
            "the peak load is not a positive number",
            "give the load of all tenants together",
        )?;
        demand(
            self.risk >= f64::MIN_POSITIVE && self.risk < 1.0,
            "the risk is not above 0 and below 1",
            "give a chance such as 0.001: no layout has no risk at all",
        )?;
        demand(
            self.utilization > 0.0 && self.utilization <= 1.0,
            "the utilization is not above 0 and at most 1",
            "give a share of capacity such as 0.8",
        )?;
        demand(
            self.largest_tenant.is_none_or(|load| load > 0.0 && load <= self.peak_load),
            "the largest tenant's load is not a part of the peak load",
            "give a positive load no higher than the peak load",
        )
    }

    /// Each number of layers with each shard size.
    fn shapes(&self) -> impl Iterator<Item = (u32, u32)> {
        self.layers.clone().flat_map(|layers| {
            (1..=MAX_SHARD_SIZE.min(MAX_FOOTPRINT / layers)).map(move |size| (layers, size))
        })
    }

    /// The smallest layer, of `most` workers or fewer, that meets the goal with this shard size.
    fn fewest_workers(&self, layers: u32, shard_size: u32, most: u32) -> Option<u32> {
        let surviving = (layers - 1).max(1);
        let largest = self.largest_tenant.unwrap_or(self.peak_load / self.tenants as f64);
        if surviving * shard_size < self.workers_for(largest) {
            return None;
        }
        let busy = self.workers_for(self.peak_load);
        let without_footprint = busy.div_ceil(layers).saturating_add(shard_size);
        let mut low = busy.div_ceil(surviving).max(without_footprint).max(2 * shard_size);
        let target = Probability::ONE.by(self.risk);
        let is_safe = |workers| self.risk_of(layers, workers, shard_size) <= target;
        if low > most || !is_safe(most) {
            return None;
        }
        // The risk falls as a layer grows.
        let mut high = most;
        while low < high {
            let middle = low.midpoint(high);
            if is_safe(middle) { high = middle } else { low = middle + 1 }
        }
        Some(high)
    }

    fn risk_of(&self, layers: u32, workers: u32, shard_size: u32) -> Probability {
        let layer = Cover { workers, shard_size, bad_tenants: self.bad_tenants }.all_of(shard_size);
        let loss =
            iter::repeat_n(layer, layers as usize).fold(Probability::ONE, Probability::times);
        loss.by((self.tenants - u64::from(self.bad_tenants)) as f64).at_most_one()
    }
}
