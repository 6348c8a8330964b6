//! The results of drills.

use std::fmt;

use serde::Serialize;

use super::run::{DrillRun, ProxyKind};
use super::servers::ServerKind;
use crate::spread::Spread;

#[derive(Serialize)]
pub struct DrillReport {
    pub results: Vec<DrillRow>,
}

#[derive(Serialize)]
pub struct DrillRow {
    pub drill: &'static str,
    pub workers: ServerKind,
    pub proxy: ProxyKind,
    pub others_failed_percent: Spread,
    pub runs: Vec<DrillRun>,
}

impl DrillRow {
    fn median(&self, value: impl Fn(&DrillRun) -> Option<f64>) -> Option<f64> {
        Some(Spread::of(self.runs.iter().filter_map(value)).median)
            .filter(|median| !median.is_nan())
    }

    /// Medians, and counts of runs, of what matters in this drill.
    fn notes(&self) -> Vec<String> {
        let runs = self.runs.len();
        let mut notes = Vec::new();
        let verdicts = || self.runs.iter().filter_map(|run| run.verdicts.as_ref());
        let mut note = |label: &str, value: Option<f64>, unit: &str| {
            notes.extend(value.map(|v| format!("{label} {v:.1}{unit}")))
        };
        note("own requests failed", self.median(|run| run.own_failed_percent), "%");
        note("reached workers", self.median(|run| run.reached_workers_percent), "%");
        note("contested share", self.median(|run| run.contested_ratio), ":1");
        note("traffic kept", self.median(|run| run.traffic_kept_percent), "%");
        if self.drill == "big-tenant" {
            note("served after 12 s", self.median(|run| run.served_after_12_s_percent), "%");
            note("on workers", self.median(|run| Some(run.workers_used as f64)), "");
        }
        let mut count = |label: &str, count: usize| {
            notes.extend((count > 0).then(|| format!("{label} in {count} of {runs}")))
        };
        count("culprit quarantined", verdicts().filter(|v| v.culprits_quarantined > 0).count());
        count("MACHINE OVERLOADED", self.runs.iter().filter(|run| run.calm_failed > 0).count());
        count("OTHERS QUARANTINED", verdicts().filter(|v| v.others_quarantined > 0).count());
        count(
            "POST DELIVERED TWICE",
            self.runs.iter().filter(|run| run.posts_delivered_twice > 0).count(),
        );
        if self.drill == "long-polls" {
            count("FALSE ALARMS", verdicts().filter(|v| v.alarms > 0).count());
        }
        if matches!(self.drill, "hang" | "big-tenant") {
            count("back to normal", verdicts().filter(|v| v.back_to_normal).count());
        }
        notes
    }
}

impl fmt::Display for DrillReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Other tenants' requests: median (range) over the seeds\n")?;
        writeln!(
            f,
            "{:20}{:18}{:16}{:27}{:>8}{:>9}{:>10}",
            "drill", "workers", "proxy", "failed %", "GETs", "crashes", "p99/calm"
        )?;
        for row in &self.results {
            let median = |value: fn(&DrillRun) -> f64| {
                row.median(|run| Some(value(run))).unwrap_or_default()
            };
            writeln!(
                f,
                "{:20}{:18}{:16}{:27.3}{:8.0}{:9.0}{:10.2}  {}",
                row.drill,
                format!("{:?}", row.workers),
                format!("{:?}", row.proxy),
                row.others_failed_percent,
                median(|run| (run.others_failed - run.others_failed_posts) as f64),
                median(|run| run.crashes.into()),
                median(|run| run.fault_p99_ms / run.calm_p99_ms),
                row.notes().join("; ")
            )?;
        }
        Ok(())
    }
}
