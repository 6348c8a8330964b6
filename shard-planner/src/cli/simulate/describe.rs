//! A simulation's report as people read it.

use humantime::format_duration;
use iris_core::Subject;
use iris_core::sim::Scenario;

use super::report::{RunReport, SimulationReport};
use crate::report::words::{counted, figure, grouped, percent};
use crate::report::{Document, Plot, PlotSeries, Shape};

/// A table names this many of a run's verdicts. JSON has them all.
const MAX_NAMED: usize = 3;

/// With more workers than this, the plot shows every so many.
const MAX_BARS: usize = 400;

pub(super) fn document(report: &SimulationReport<'_>, scenario: &Scenario) -> Document {
    let duration = format_duration(scenario.phases[1]);
    let mut document = Document::new(format!("Simulated fault: {}, for {duration}", report.fault));
    let noun = if scenario.prefork { "prefork worker" } else { "worker" };
    let up_to = if scenario.uneven_layers.is_some() { "up to " } else { "" };
    let workers = format!("{up_to}{}", counted(scenario.layer_size, noun));
    let learned = if scenario.knows_capacity { "" } else { " that routers must learn" };
    let slots = format!("{}{learned}", counted(scenario.slots as usize, "slot"));
    document.text(format!(
        "{} of {workers} with {slots}, shard size {}, {}. {} send {} requests a second, which need {} of all slots. \
         A request fails unless it is answered within {}.",
        counted(scenario.layers, "layer"),
        scenario.shard_size,
        counted(scenario.routers, "router"),
        counted(scenario.tenants, "tenant"),
        figure(scenario.rate),
        percent(report.utilization),
        format_duration(scenario.deadline),
    ));
    document.advice(&report.advice);
    let header = [
        "seed",
        "quarantined",
        "after",
        "crashes, hangs",
        "requests",
        "failed",
        "tenants hurt",
        "p99 calm",
        "p99 fault",
    ];
    document.table(2, header, report.runs.iter().map(row));
    if report.runs.iter().any(|run| !run.verdicts.is_empty()) {
        let header = ["seed", "verdict", "bad tenants' other requests failed"];
        document.table(2, header, report.runs.iter().flat_map(verdict_rows));
    }
    if let Some(run) = report.runs.first() {
        document.plot(answers(run));
    }
    document
}

fn row(run: &RunReport) -> [String; 9] {
    let millis = |seconds: f64| format!("{} ms", figure(seconds * 1000.0));
    let quarantined = match run.verdicts.len() {
        0 => "nobody".to_owned(),
        1..=MAX_NAMED => {
            Vec::from_iter(run.verdicts.iter().map(|one| short_name(&one.subject))).join(", ")
        }
        count => counted(count, "subject"),
    };
    [
        run.seed.to_string(),
        quarantined,
        run.seconds_to_verdict.map_or("-".to_owned(), |seconds| format!("{} s", figure(seconds))),
        grouped(run.harms),
        grouped(run.requests),
        percent(run.failed_share),
        grouped(run.tenants_hurt),
        millis(run.p99_seconds.calm),
        millis(run.p99_seconds.fault),
    ]
}

fn short_name(subject: &Subject) -> String {
    match (&subject.tenant, subject.whole_tenant()) {
        (_, Some(tenant)) => tenant.to_string(),
        (Some(tenant), None) => format!("part of {tenant}"),
        (None, None) if subject.pattern.is_some() => "a pattern".to_owned(),
        (None, None) => "a client".to_owned(),
    }
}

fn verdict_rows(run: &RunReport) -> impl Iterator<Item = [String; 3]> {
    let named = run.verdicts.iter().take(MAX_NAMED).map(|verdict| verdict.subject.to_string());
    let rest = run.verdicts.len().saturating_sub(MAX_NAMED);
    let verdicts = named.chain((rest > 0).then(|| format!("and {} more", grouped(rest))));
    let own_failed = run.own_failed_share.map_or("-".to_owned(), percent);
    verdicts.map(move |verdict| [run.seed.to_string(), verdict, own_failed.clone()])
}

fn answers(run: &RunReport) -> Plot {
    let mut answers = run.answers.clone();
    answers.sort_unstable_by(|a, b| b.cmp(a));
    let ranked = (1u32..).map(f64::from).zip(answers.iter().copied().map(f64::from));
    let points = ranked.step_by(answers.len().div_ceil(MAX_BARS)).collect();
    Plot {
        title: format!("Each worker's answers during the fault, with seed {}", run.seed),
        x_label: "workers, busiest first",
        y_label: "answers",
        shape: Shape::Bars,
        series: vec![PlotSeries { name: "answers".to_owned(), points }],
    }
}
