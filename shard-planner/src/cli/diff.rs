//! `shard-planner diff`.

use std::path::PathBuf;

use clap::Args;
use iris_config::Setup;
use serde::Serialize;

use super::input::{Input, no_tenants, refuse_discovered, warn_of_unknown_rows};
use super::{CommandError, Output};
use crate::diff::{self, WorkerKey};
use crate::report::words::{counted, grouped, percent};
use crate::report::{Document, Plot, PlotSeries, Shape};
use crate::tenant_set::TenantSet;

/// A table names this many workers in a cell. JSON has them all.
const MAX_NAMED_WORKERS: usize = 2;

#[derive(Args)]
pub(super) struct DiffArgs {
    /// The config in use
    old: PathBuf,
    /// The config that is to replace it
    new: PathBuf,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct DiffReport<'a> {
    #[serde(flatten)]
    diff: diff::PlacementDiff<'a>,
    advice: String,
}

impl DiffArgs {
    pub(super) fn execute(self) -> Result<(), CommandError> {
        let rows = self.input.rows()?;
        let old = Setup::load(&self.old)?;
        let new = Setup::load(&self.new)?;
        refuse_discovered(old.config.pools.iter().chain(&new.config.pools).map(|pool| &**pool))?;
        let before = TenantSet::new(&old, rows.as_deref());
        let TenantSet { tenants: after, mut unknown_rows } = TenantSet::new(&new, rows.as_deref());
        // A name that only one config knows is a tenant that comes or goes.
        unknown_rows.retain(|row| {
            before.unknown_rows.binary_search_by_key(&row.number, |r| r.number).is_ok()
        });
        warn_of_unknown_rows(&unknown_rows);
        if before.tenants.is_empty() && after.is_empty() {
            return Err(no_tenants().into());
        }
        let diff =
            diff::PlacementDiff::new((&old, &before.tenants), (&new, &after), self.input.top);
        let report = DiffReport { advice: advice(&diff), diff };
        self.output.show(&report, &self.document(&report))
    }

    fn document(&self, DiffReport { diff, advice }: &DiffReport<'_>) -> Document {
        let mut document =
            Document::new(format!("From {} to {}", self.old.display(), self.new.display()));
        document.advice(advice);
        let counts = [
            ("workers", diff.workers_added, diff.workers_removed),
            ("tenants", diff.tenants_added, diff.tenants_removed),
        ];
        let rows =
            counts.map(|(what, added, removed)| [what.into(), grouped(added), grouped(removed)]);
        document.table(1, ["", "added", "removed"], rows);
        let rows = diff.moves.iter().map(|change| {
            [change.tenant.into(), named(&change.lost), named(&change.gained), grouped(change.kept)]
        });
        document.table(3, ["moves most", "loses", "gains", "keeps"], rows);
        let tenants = diff.tenants_by_workers_lost.iter().map(|&tenants| tenants as f64);
        document.plot(Plot {
            title: "Tenants by the number of workers that they lose".to_owned(),
            x_label: "workers lost",
            y_label: "tenants",
            shape: Shape::Bars,
            series: vec![PlotSeries::new("tenants", 0, tenants)],
        });
        document
    }
}

fn advice(diff: &diff::PlacementDiff<'_>) -> String {
    if diff.tenants_moved == 0 {
        return "No tenant moves.".to_owned();
    }
    let caution = match diff.tenants_keeping_no_worker {
        _ if diff.seed_changed => "The seed differs, which places every tenant afresh.".to_owned(),
        0 => "Each keeps some of its workers.".to_owned(),
        cold => format!(
            "It leaves {} with only new workers: make the change in steps if caches matter.",
            counted(cold, "tenant"),
        ),
    };
    format!(
        "This moves {} of {}, and {} of the traffic. {caution}",
        grouped(diff.tenants_moved),
        counted(diff.tenants, "tenant"),
        percent(diff.traffic_share_moved),
    )
}

fn named(workers: &[WorkerKey<'_>]) -> String {
    match workers.len() {
        1..=MAX_NAMED_WORKERS => workers.iter().map(|w| w.id).collect::<Vec<_>>().join(", "),
        count => counted(count, "worker"),
    }
}
