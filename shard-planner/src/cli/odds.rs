//! `shard-planner odds`.

use std::iter;

use clap::Args;
use iris_core::Strategy;
use serde::Serialize;

use super::configured::ConfigArgs;
use super::{CommandError, Output, plots};
use crate::error::within;
use crate::odds::{MAX_LAYERS, Number};
use crate::report::Document;
use crate::report::words::{chance, counted, expected, grouped};
use crate::{Error, Layout, Probability, Scheme};

const SHARD_SIZE: u32 = 2;
const ATTEMPTS: u32 = 3;

/// A longer table shows its two ends and the likeliest overlaps.
const MAX_OVERLAP_ROWS: usize = 17;

/// Sharding that does not halve the damage is not worth its trouble.
pub(super) const USELESS_RISK: f64 = 0.5;

/// Expecting fewer victims than this, an operator will likely never see one.
const FEW_VICTIMS: f64 = 0.01;

/// Without `--tenants`, advice is for this many.
const TYPICAL_TENANTS: u64 = 1000;

#[derive(Args)]
pub(super) struct OddsArgs {
    /// The number of layers [default: one for each value of --workers]
    #[arg(long, value_name = "L")]
    layers: Option<u32>,
    /// Workers in each layer: one number, or a list such as 8,8,4
    #[arg(long, value_name = "N", value_delimiter = ',', required_unless_present = "config")]
    workers: Vec<u32>,
    /// A tenant's workers in each layer [default: the config's, or 2]
    #[arg(long, value_name = "K")]
    shard_size: Option<u32>,
    /// Tenants that take down all their workers at once
    #[arg(long, value_name = "E", default_value_t = 1)]
    bad_tenants: u32,
    /// All tenants, the bad ones included
    #[arg(long, value_name = "T")]
    tenants: Option<u64>,
    /// Workers that one request may try [default: the config's, or 3]
    #[arg(long, value_name = "A")]
    attempts: Option<u32>,
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct OddsReport<'a> {
    layers: &'a [u32],
    shard_size: u32,
    footprint: u32,
    bad_tenants: u32,
    tenants: Option<u64>,
    attempts: u32,
    /// Text, since it can have thousands of digits.
    distinct_footprints: String,
    #[serde(flatten)]
    layered: SchemeOdds,
    total_loss_log10: f64,
    total_loss_fraction: Option<String>,
    overlap: Vec<Number>,
    schemes: Schemes,
    advice: String,
}

#[derive(Serialize)]
struct Schemes {
    unsharded: SchemeOdds,
    partitions: SchemeOdds,
    flat: SchemeOdds,
    layered: SchemeOdds,
}

/// [`crate::Odds`] with the expected numbers of tenants.
#[derive(Clone, Copy, Serialize)]
struct SchemeOdds {
    total_loss: Number,
    any_overlap: Number,
    request_fails: Number,
    request_fails_with_retries: Number,
    request_fails_with_steering: Number,
    most_lost_with_layer: Number,
    expected_tenants_hit: Option<Number>,
    expected_tenants_down: Option<Number>,
}

impl OddsArgs {
    pub(super) fn execute(mut self) -> Result<(), CommandError> {
        if let Some(configured) = self.config.load()? {
            if configured.pool.spec.strategy == Strategy::Partition {
                let help = "give its layers with --workers, and read the column \"partitions\"";
                return Err(Error::new("the pool's strategy is \"partition\"", help).into());
            }
            self.workers = configured.layer_sizes().into_iter().map(|size| size as u32).collect();
            self.shard_size.get_or_insert(configured.pool.shard_size as u32);
            self.attempts.get_or_insert(configured.pool.spec.retry.attempts as u32);
        }
        let attempts = self.attempts.unwrap_or(ATTEMPTS);
        let layout = self.layout()?;
        let bad = self.bad_tenants;
        let others = self.other_tenants()?;
        let outcome =
            |scheme| layout.odds(scheme, bad, attempts).map(|o| SchemeOdds::new(o, others));
        let unsharded = outcome(Scheme::Unsharded)?;
        let partitions = outcome(Scheme::Partitions)?;
        let overlap = layout.overlap(bad)?;
        let layered = SchemeOdds::new(layout.layered_odds(&overlap, bad, attempts), others);
        let report = OddsReport {
            layers: layout.layers(),
            shard_size: layout.shard_size(),
            footprint: layout.footprint(),
            bad_tenants: bad,
            tenants: self.tenants,
            attempts,
            distinct_footprints: layout.distinct_footprints().to_string(),
            layered,
            total_loss_log10: layered.total_loss.0.log10(),
            total_loss_fraction: layout.exact_total_loss(bad).map(|loss| loss.to_string()),
            overlap: overlap.iter().copied().map(Number).collect(),
            schemes: Schemes { unsharded, partitions, flat: outcome(Scheme::Flat)?, layered },
            advice: advice(&layout, layered.total_loss.0, others),
        };
        self.output.show(&report, &report.document(&layout, &overlap))
    }

    fn layout(&self) -> Result<Layout, Error> {
        match (self.layers, &self.workers[..]) {
            (Some(layers), &[each]) => {
                within("the number of layers", layers, 1..=MAX_LAYERS)?;
                Layout::new(
                    iter::repeat_n(each, layers as usize),
                    self.shard_size.unwrap_or(SHARD_SIZE),
                )
            }
            (Some(layers), sizes) if sizes.len() != layers as usize => Err(Error::new(
                format!(
                    "--layers is {layers}, but --workers lists {}",
                    counted(sizes.len(), "layer")
                ),
                "give --workers one number for all layers, or leave out --layers",
            )),
            (_, sizes) => Layout::new(sizes.iter().copied(), self.shard_size.unwrap_or(SHARD_SIZE)),
        }
    }

    fn other_tenants(&self) -> Result<Option<u64>, Error> {
        let others = |tenants: u64| {
            tenants.checked_sub(self.bad_tenants.into()).ok_or_else(|| {
                let cause = format!("{} of {tenants} tenants cannot be bad", self.bad_tenants);
                Error::new(cause, "count the bad tenants in --tenants too")
            })
        };
        self.tenants.map(others).transpose()
    }
}

impl SchemeOdds {
    fn new(odds: crate::Odds, others: Option<u64>) -> Self {
        let among_others = |chance: Probability| others.map(|n| Number(chance.by(n as f64)));
        Self {
            total_loss: Number(odds.total_loss),
            any_overlap: Number(odds.any_overlap),
            request_fails: Number(odds.request_fails),
            request_fails_with_retries: Number(odds.request_fails_with_retries),
            request_fails_with_steering: Number(odds.total_loss),
            most_lost_with_layer: Number(odds.most_lost_with_layer),
            expected_tenants_hit: among_others(odds.any_overlap),
            expected_tenants_down: among_others(odds.total_loss),
        }
    }
}

impl OddsReport<'_> {
    fn document(&self, layout: &Layout, overlap: &[Probability]) -> Document {
        let mut document = Document::new(format!(
            "{} in {}, shard size {}, {}",
            counted(layout.workers(), "worker"),
            counted(self.layers.len(), "layer"),
            self.shard_size,
            counted(self.bad_tenants, "bad tenant"),
        ));
        document.advice(&self.advice);
        document.heading("What happens to another tenant");
        let footprints = match self.distinct_footprints.len() {
            ..=18 => grouped(&self.distinct_footprints),
            digits => format!("over 1e{}", digits - 1),
        };
        document.text(format!(
            "A tenant has {}, in one of {footprints} possible footprints. A bad tenant takes down \
             all of its own. Partitions and the flat shard are the same size as a footprint.",
            counted(self.footprint, "worker"),
        ));
        let header = ["", "no sharding", "partitions", "flat shard", "layered shards"];
        document.table(1, header, self.comparison());
        document.plot(plots::risk_against_layers(layout, self.bad_tenants));
        document.heading("Workers shared with bad tenants");
        document.table(0, ["workers", "chance"], overlap_rows(overlap));
        document.plot(plots::overlap(overlap));
        document
    }

    fn comparison(&self) -> Vec<[String; 5]> {
        let Schemes { unsharded, partitions, flat, layered } = self.schemes;
        let row = |what: &str, cell: fn(SchemeOdds) -> Option<String>| {
            Some([what.into(), cell(unsharded)?, cell(partitions)?, cell(flat)?, cell(layered)?])
        };
        let retried = format!("a request fails, {}", counted(self.attempts, "blind attempt"));
        let rows = [
            row("loses some worker", |o| Some(chance(o.any_overlap.0))),
            row("loses every worker", |o| Some(chance(o.total_loss.0))),
            row("a request fails, no retry or steering", |o| Some(chance(o.request_fails.0))),
            row(&retried, |o| Some(chance(o.request_fails_with_retries.0))),
            row("a request fails, with steering", |o| {
                Some(chance(o.request_fails_with_steering.0))
            }),
            row("expected tenants that lose some", |o| Some(expected(o.expected_tenants_hit?.0))),
            row("expected tenants that lose all", |o| Some(expected(o.expected_tenants_down?.0))),
            row("loses over half if a layer fails instead", |o| {
                Some(chance(o.most_lost_with_layer.0))
            }),
        ];
        rows.into_iter().flatten().collect()
    }
}

fn overlap_rows(overlap: &[Probability]) -> Vec<[String; 2]> {
    let last = overlap.len() - 1;
    let likeliest = (0..=last).max_by(|&a, &b| overlap[a].log10().total_cmp(&overlap[b].log10()));
    let start = likeliest.unwrap_or(0).saturating_sub(MAX_OVERLAP_ROWS / 2);
    let start = start.min(overlap.len().saturating_sub(MAX_OVERLAP_ROWS));
    let end = (start + MAX_OVERLAP_ROWS).min(overlap.len());
    let mut bounds: Vec<_> = [0, 1, last, last + 1].into_iter().chain(start..=end).collect();
    bounds.sort_unstable();
    bounds.dedup();
    let row = |bounds: &[usize]| {
        let from = bounds[0];
        let to = bounds[1] - 1;
        let workers = if from == to { from.to_string() } else { format!("{from} to {to}") };
        [workers, chance(Probability::sum(overlap[from..=to].iter().copied()))]
    };
    bounds.windows(2).map(row).collect()
}

fn advice(layout: &Layout, loss: Probability, others: Option<u64>) -> String {
    if loss.to_f64() >= USELESS_RISK {
        return format!(
            "This fleet is too small for sharding to help with this shard size and this many bad \
             tenants: another tenant loses every worker with a chance of {}. Split it into more, \
             smaller workers, or lower the shard size.",
            chance(loss),
        );
    }
    let others = others.unwrap_or(TYPICAL_TENANTS);
    let victims = loss.by(others as f64);
    let verdict = match victims.to_f64() < FEW_VICTIMS {
        true => "that is ample isolation",
        false => "for fewer, add workers or layers (`shard-planner recommend` finds how many)",
    };
    let layers = match layout.layers().len() {
        1 => "With one layer, one fault domain holds every worker: add a second.",
        _ => {
            "Against a bad tenant, layers do no better than one flat shard of the same size. \
              They pay when a fault domain fails."
        }
    };
    let others = counted(others, "other tenant");
    let victims = expected(victims);
    format!("Of {others}, expect {victims} to lose every worker: {verdict}. {layers}")
}
