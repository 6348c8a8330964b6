//! `shard-planner recommend`.

use clap::Args;
use serde::Serialize;

use super::odds::USELESS_RISK;
use super::{CommandError, Output, plots};
use crate::error::within;
use crate::odds::{MAX_WORKERS, Number};
use crate::recommend::DEFAULT_UTILIZATION;
use crate::report::Document;
use crate::report::words::{chance, counted, figure, grouped, percent};
use crate::{Error, Goal, Recommendation};

/// Two layers of two is the least that both isolates and survives the loss of a layer.
const SMALLEST_USEFUL_FLEET: u32 = 4;

#[derive(Args)]
pub(super) struct RecommendArgs {
    /// All tenants, the bad ones included
    #[arg(long, value_name = "T")]
    tenants: u64,
    /// The load of all tenants at peak, in the unit of --worker-capacity
    #[arg(long, value_name = "LOAD")]
    peak_load: f64,
    /// The load that one worker can carry
    #[arg(long, value_name = "LOAD")]
    worker_capacity: f64,
    /// The highest acceptable chance that any other tenant loses every worker: 0.001 or 0.1%
    #[arg(long, value_name = "CHANCE", value_parser = share)]
    risk: f64,
    /// Tenants that take down all their workers at once
    #[arg(long, value_name = "E", default_value_t = 1)]
    bad_tenants: u32,
    /// The fault domains that you have [default: the best of 2 to 4]
    #[arg(long, value_name = "L")]
    layers: Option<u32>,
    /// The peak load of the busiest tenant [default: the mean]
    #[arg(long, value_name = "LOAD")]
    largest_tenant: Option<f64>,
    /// The highest share of capacity in use with a layer or a footprint lost
    #[arg(long, value_name = "SHARE", value_parser = share, default_value_t = DEFAULT_UTILIZATION)]
    max_utilization: f64,
    /// The most workers that you can run
    #[arg(long, value_name = "N")]
    max_workers: Option<u32>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct RecommendReport {
    layers: usize,
    workers_per_layer: u32,
    shard_size: u32,
    workers: u32,
    risk: Number,
    /// What the peak load needs with nothing lost.
    workers_for_load: u32,
    peak: LoadCase,
    layer_lost: Option<LoadCase>,
    footprint_lost: LoadCase,
    /// Whether the layout is within `--max-workers`.
    fits: bool,
    lowest_risk_within_max_workers: Option<Number>,
    advice: String,
}

#[derive(Clone, Copy, Serialize)]
struct LoadCase {
    utilization: f64,
    /// How much more each surviving worker carries than at peak.
    headroom_needed: f64,
}

impl RecommendArgs {
    pub(super) fn execute(self) -> Result<(), CommandError> {
        let goal = self.goal()?;
        let plan = goal.recommend()?;
        let condition = |utilization: f64| LoadCase {
            utilization,
            headroom_needed: utilization / plan.utilization - 1.0,
        };
        let mut report = RecommendReport {
            layers: plan.layout.layers().len(),
            workers_per_layer: plan.layout.layers()[0],
            shard_size: plan.layout.shard_size(),
            workers: plan.layout.workers(),
            risk: Number(plan.risk),
            workers_for_load: goal.workers_for(self.peak_load / self.worker_capacity),
            peak: condition(plan.utilization),
            layer_lost: plan.utilization_without_layer.map(condition),
            footprint_lost: condition(plan.utilization_without_footprint),
            fits: self.max_workers.is_none_or(|most| plan.layout.workers() <= most),
            lowest_risk_within_max_workers: self.max_workers.map(|n| Number(goal.lowest_risk(n))),
            advice: String::new(),
        };
        report.advice = self.advice(&report);
        self.output.show(&report, &self.document(&report, &plan)?)
    }

    fn goal(&self) -> Result<Goal, Error> {
        if !(self.worker_capacity > 0.0 && self.worker_capacity.is_finite()) {
            let help = "give the load that one worker can carry, in the unit of --peak-load";
            return Err(Error::new("the worker capacity is not a positive number", help));
        }
        within("the most workers", self.max_workers.unwrap_or(1), 1..=MAX_WORKERS)?;
        let mut goal = Goal::new(self.tenants, self.peak_load / self.worker_capacity, self.risk)
            .bad_tenants(self.bad_tenants)
            .max_utilization(self.max_utilization);
        if let Some(layers) = self.layers {
            goal = goal.layers(layers);
        }
        if let Some(load) = self.largest_tenant {
            goal = goal.largest_tenant(load / self.worker_capacity);
        }
        Ok(goal)
    }

    fn advice(&self, report: &RecommendReport) -> String {
        let layout = format!(
            "{} of {} with shard_size = {}",
            counted(report.layers, "layer"),
            counted(report.workers_per_layer, "worker"),
            report.shard_size,
        );
        let limit = self.max_workers.zip(report.lowest_risk_within_max_workers);
        let mut advice = match limit.filter(|_| !report.fits) {
            Some((most, Number(lowest))) => {
                let shortfall = match lowest.to_f64() {
                    risk if risk <= self.risk => "to carry this load through a failure".to_owned(),
                    USELESS_RISK.. => {
                        "for sharding to help: expect other tenants to go down with a bad one"
                            .into()
                    }
                    _ => format!("for this target: its lowest risk is {}", chance(lowest)),
                };
                format!(
                    "A fleet of {} is too small {shortfall}. It takes {layout}.",
                    counted(most, "worker")
                )
            }
            None if report.workers_for_load < SMALLEST_USEFUL_FLEET => format!(
                "The load needs only {}, a fleet too small for sharding to help. Isolation takes \
                 {layout}, so make the workers smaller if you can.",
                counted(report.workers_for_load, "worker"),
            ),
            None => format!("Use {layout}."),
        };
        if report.layers == 1 {
            advice += " Nothing survives the loss of the only layer.";
        }
        advice
    }

    fn document(&self, report: &RecommendReport, plan: &Recommendation) -> Result<Document, Error> {
        let mut document = Document::new(format!(
            "The smallest layout for {} and a peak load of {}",
            counted(self.tenants, "tenant"),
            figure(self.peak_load),
        ));
        document.advice(&report.advice);
        document.text(format!(
            "That is {}, of which the load alone needs {}. With {}, the chance that any other \
             loses every worker is at most {}, against a target of {}.",
            counted(report.workers, "worker"),
            grouped(report.workers_for_load),
            counted(self.bad_tenants, "bad tenant"),
            chance(plan.risk),
            percent(self.risk),
        ));
        let conditions = [
            ("nothing lost", Some(report.peak)),
            ("a layer lost", report.layer_lost),
            ("a footprint lost", Some(report.footprint_lost)),
        ];
        let rows = conditions.into_iter().filter_map(|(what, condition)| {
            let LoadCase { utilization, headroom_needed } = condition?;
            Some([what.to_owned(), percent(utilization), percent(headroom_needed)])
        });
        document.table(1, ["at peak with", "capacity in use", "headroom needed"], rows);
        document.plot(plots::risk_against_layers(&plan.layout, self.bad_tenants));
        document.plot(plots::overlap(&plan.layout.overlap(self.bad_tenants)?));
        Ok(document)
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let number: f64 = number.trim().parse().map_err(|_| "write it like 0.001, 1e-3 or 0.1%")?;
    Ok(number / whole)
}
