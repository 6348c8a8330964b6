//! An audit in words, tables and plots.

use iris_config::PoolConfig;
use iris_core::Strategy;

use super::PoolAudit;
use crate::Layout;
use crate::audit::{Entanglement, Outage, PlacedPool, TenantPair, WorkerLoad};
use crate::cli::plots;
use crate::report::words::{counted, figure, grouped, percent};
use crate::report::{Document, Plot, PlotSeries, Shape};

/// A worker this far over its fair share is full when its pool is two thirds busy.
const HOT_LOAD: f64 = 1.5;

/// More bars than this would be thinner than a pixel.
const MAX_BARS: usize = 700;

pub(super) fn advice(hottest: &[WorkerLoad<'_>], entanglement: &Entanglement<'_>) -> String {
    let is_nested = |pair: &&TenantPair<'_>| pair.footprints.contains(&pair.shared_workers);
    let isolation = match (
        entanglement.tenants_with_a_twin,
        entanglement.pairs.iter().find(is_nested),
    ) {
        (0, None) => "No two tenants have the same footprint.".to_owned(),
        (0, Some(pair)) => format!(
            "One of {} and {} has no worker that the other lacks: change the shard_size of either.",
            pair.tenants[0], pair.tenants[1],
        ),
        (twins, _) => format!(
            "{} have the same footprint as another, and would go down with it: add workers or layers.",
            counted(twins, "tenant"),
        ),
    };
    match hottest.first().filter(|worker| worker.load >= HOT_LOAD) {
        Some(WorkerLoad { id, load, .. }) => format!(
            "{isolation} Worker {id} carries {} times its fair share: give the busiest tenants a \
             larger shard_size.",
            figure(*load),
        ),
        None => format!("{isolation} No worker carries {HOT_LOAD} times its fair share."),
    }
}

pub(super) fn pool(
    document: &mut Document,
    report: &PoolAudit<'_>,
    pool: &PoolConfig,
    placed: &PlacedPool<'_>,
    loads: &[WorkerLoad<'_>],
) {
    document.heading(format!(
        "Pool {}: {} on {} in {}",
        report.name,
        counted(report.tenants, "tenant"),
        counted(report.workers, "worker"),
        counted(pool.spec.layers.len(), "layer"),
    ));
    document.advice(&report.advice);
    let rows = report.hottest_workers.iter().map(|worker| {
        let WorkerLoad { id, layer, tenants, traffic, load } = *worker;
        [id.into(), layer.into(), grouped(tenants), figure(traffic), format!("{load:.2}")]
    });
    document.table(2, ["hottest workers", "layer", "tenants", "traffic", "times fair share"], rows);
    document.plot(load_plot(loads));
    let sizes = pool.spec.layers.iter().map(|layer| layer.workers.len() as u32);
    if pool.spec.strategy == Strategy::Shuffle
        && let Ok(layout) = Layout::new(sizes, pool.shard_size as u32)
    {
        document.plot(plots::risk_against_layers(&layout, 1));
    }
    entanglement(document, &report.entanglement);
    document.plot(overlap_plot(placed));
    outage(document, &report.outage);
}

fn entanglement(document: &mut Document, entanglement: &Entanglement<'_>) {
    document.heading("Most entangled pairs");
    if !entanglement.exhaustive {
        document.text(
            "These are the closest pairs that a bounded search found. Closer ones may exist.",
        );
    } else if entanglement.pairs.is_empty() {
        document.text("No two tenants share a worker.");
    }
    let rows = entanglement.pairs.iter().map(|pair| {
        let [a, b] = pair.tenants;
        let [of_a, of_b] = pair.footprints;
        [a.into(), b.into(), pair.shared_workers.to_string(), format!("{of_a} and {of_b}")]
    });
    document.table(2, ["tenant", "tenant", "workers shared", "footprints"], rows);
}

fn outage(document: &mut Document, outage: &Outage<'_>) {
    let failed = &outage.failed;
    let kinds =
        [("tenant", &failed.tenants), ("worker", &failed.workers), ("layer", &failed.layers)];
    let names: Vec<_> = (kinds.iter())
        .flat_map(|(kind, names)| names.iter().map(move |name| format!("{kind} {name}")))
        .collect();
    let verb = if names.len() == 1 { "fails" } else { "fail" };
    document.heading(format!("If {} {verb}", names.join(" and ")));
    let survivor = outage.hottest_survivor.as_ref().map_or(String::new(), |worker| {
        format!(
            " The hottest survivor, {}, carries {:.2} times its fair share.",
            worker.id, worker.load
        )
    });
    document.text(format!("That takes down {}.{survivor}", counted(outage.workers_down, "worker")));
    let totals = [
        ("some worker", outage.tenants_hit, outage.traffic_share_hit),
        ("every worker", outage.tenants_down, outage.traffic_share_down),
    ];
    let rows = totals.map(|(what, tenants, share)| [what.into(), grouped(tenants), percent(share)]);
    document.table(1, ["others that lose", "tenants", "share of traffic"], rows);
    let rows = outage.worst_hit.iter().map(|victim| {
        let lost = format!("{} of {}", victim.workers_lost, victim.footprint);
        [victim.tenant.into(), lost, figure(victim.traffic)]
    });
    document.table(1, ["worst hit", "workers lost", "traffic"], rows);
}

fn load_plot(loads: &[WorkerLoad<'_>]) -> Plot {
    let mut loads: Vec<_> = loads.iter().map(|worker| worker.load).collect();
    loads.sort_by(|a, b| b.total_cmp(a));
    let step = loads.len().div_ceil(MAX_BARS);
    let mut series = PlotSeries::new("load", 1, loads.into_iter());
    series.points = series.points.into_iter().step_by(step).collect();
    Plot {
        title: "Worker load".to_owned(),
        x_label: "workers, hottest first",
        y_label: "times fair share",
        shape: Shape::Bars,
        series: vec![series],
    }
}

fn overlap_plot(placed: &PlacedPool<'_>) -> Plot {
    let busiest = placed.tenants.first().map_or("", |tenant| &tenant.name);
    let tenants = placed.overlap_with_busiest().into_iter().map(|tenants| tenants as f64);
    Plot {
        title: format!("Overlap with the busiest tenant, {busiest}"),
        x_label: "workers shared",
        y_label: "tenants",
        shape: Shape::Bars,
        series: vec![PlotSeries::new("tenants", 0, tenants)],
    }
}
