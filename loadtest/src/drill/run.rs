//! One drill, against one proxy, with one seed.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use hdrhistogram::Histogram;
use iris_core::Time;
use iris_core::sim::{Fault, RequestCounts};
use serde::Serialize;
use tokio::time::Instant;

use super::catalog::DrillSpec;
use super::fleet::DrillFleet;
use super::verdicts::Verdicts;
use super::{configs, load};
use crate::proxy::Program;
use crate::tls::Certificate;

/// Other drills are still starting in this time, which would make calm latency look worse than it is.
const WARM_UP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ProxyKind {
    Iris,
    Nginx,
    Haproxy,
    /// With a backend for each tenant that holds the shards IRIS would give it
    HaproxySharded,
}

#[derive(Serialize)]
pub struct DrillRun {
    pub seed: u64,
    /// Failures at any time, against the requests sent during the fault.
    pub others_failed_percent: f64,
    pub others_failed: u64,
    pub others_failed_posts: u64,
    /// Of the bad tenants' other requests.
    pub own_failed_percent: Option<f64>,
    /// Before the fault. Any at all mean that the machine could not carry the drill.
    pub calm_failed: u64,
    pub crashes: u32,
    /// Other tenants' 99th percentile of latency. A request that timed out counts with its deadline.
    pub calm_p99_ms: f64,
    pub fault_p99_ms: f64,
    pub posts_delivered_twice: usize,
    /// Of the fault's own requests.
    pub reached_workers_percent: Option<f64>,
    pub served_after_12_s_percent: Option<f64>,
    pub workers_used: usize,
    /// On the workers that the first hog shares with others, its answers against theirs.
    pub contested_ratio: Option<f64>,
    /// Of the faulty worker's usual traffic.
    pub traffic_kept_percent: Option<f64>,
    pub verdicts: Option<Verdicts>,
}

pub async fn run(iris: &Path, spec: &DrillSpec, kind: ProxyKind) -> Result<DrillRun> {
    let scenario = &spec.scenario;
    let certificate = scenario.layer4.then(Certificate::new).transpose()?;
    let tls = certificate.as_ref().map(|made| made.client("http/1.1")).transpose()?;
    let certificate = certificate.map(|made| made.pem);
    let mut fleet = DrillFleet::start(iris, scenario, spec.servers, certificate.as_deref()).await?;
    let workers = &fleet.addresses;
    let proxy = match kind {
        ProxyKind::Iris => {
            Program::Iris(iris).start(|at| configs::iris(scenario, at, workers)).await?
        }
        ProxyKind::Nginx => {
            Program::Nginx.start(|at| configs::nginx(scenario, at, workers)).await?
        }
        _ => {
            let sharded = kind == ProxyKind::HaproxySharded;
            Program::Haproxy.start(|at| configs::haproxy(scenario, at, workers, sharded)).await?
        }
    };

    let start = Instant::now();
    let (endings, supervised) =
        tokio::join!(load::play(spec, proxy.address, tls, start), fleet.supervise(start));
    supervised?;
    let mut counts = RequestCounts::new(scenario);
    let mut latencies = [Histogram::<u64>::new(3)?, Histogram::new(3)?];
    let mut calm_failed = 0;
    for (arrival, ending) in endings {
        if let Some(phase) =
            counts.record(&arrival, ending).filter(|_| arrival.at >= Time::ZERO + WARM_UP)
        {
            calm_failed += u64::from(phase == 0 && !ending.is_good);
            latencies[phase].record(ending.latency.as_micros() as u64)?;
        }
    }
    let [calm_p99_ms, fault_p99_ms] = latencies.map(|all| all.value_at_quantile(0.99) as f64 / 1e3);

    let deliveries = fleet.deliveries()?;
    let mut seen = HashSet::new();
    let posts_delivered_twice =
        deliveries.lines().filter(|line| !seen.insert(*line) && line.starts_with("POST")).count();
    let extra = scenario.arrivals().enumerate().filter(|(_, arrival)| arrival.is_extra);
    let lines = extra.map(|(id, arrival)| format!("{} {}", arrival.method(), arrival.target(id)));
    let reached = lines.filter(|line| seen.contains(line.as_str())).count() as u64;
    let percent = |part: u64, whole: u64| (whole > 0).then(|| 100.0 * part as f64 / whole as f64);
    let faulty_worker = scenario
        .injections()
        .first()
        .filter(|_| matches!(scenario.fault, Fault::Worker(_)))
        .map(|injection| injection.1);

    let verdicts = match kind {
        ProxyKind::Iris => Some(Verdicts::read(&proxy, scenario).await?),
        _ => None,
    };
    Ok(DrillRun {
        seed: scenario.seed,
        others_failed_percent: 100.0 * counts.failed_share(),
        others_failed: counts.others_failed,
        others_failed_posts: counts.others_failed_posts,
        own_failed_percent: percent(counts.own_failed, counts.own_sent),
        calm_failed,
        crashes: fleet.crashes()?,
        calm_p99_ms,
        fault_p99_ms,
        posts_delivered_twice,
        reached_workers_percent: percent(reached, counts.extra_sent),
        served_after_12_s_percent: percent(counts.settled_served, counts.settled_sent),
        workers_used: counts.extra_by_worker.len(),
        contested_ratio: counts.contested_ratio(),
        traffic_kept_percent: faulty_worker.map(|worker| 100.0 * counts.traffic_kept(worker)),
        verdicts,
    })
}
