//! `iris-loadtest drill`: a fault among real worker processes, and what it costs other tenants.

mod catalog;
mod configs;
mod fleet;
mod load;
mod report;
mod run;
mod servers;
mod verdicts;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;
use report::{DrillReport, DrillRow};
use run::ProxyKind;
use servers::ServerKind;
use tokio::task::JoinSet;

use crate::spread::Spread;

const ALL: &str = "all";

#[derive(Args)]
pub struct DrillArgs {
    /// The drills to run
    #[arg(required = true, value_name = "NAME", value_parser = names())]
    names: Vec<String>,
    /// The proxies to run them against
    #[arg(long, value_delimiter = ',', default_value = "iris,nginx,haproxy,haproxy-sharded")]
    proxies: Vec<ProxyKind>,
    /// What the workers are. Real servers are taken from the PATH, and form a fleet of 8
    #[arg(long, value_delimiter = ',', default_value = "sample")]
    workers: Vec<ServerKind>,
    /// Run each with the seeds from 1 to this
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=100))]
    seeds: u64,
    /// Seeds to run side by side. Each takes about a fifth of a core; passthrough always runs alone
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..=32))]
    parallel: u8,
    /// Do not tell IRIS the workers' capacity
    #[arg(long)]
    no_capacity: bool,
    /// Cut each phase to this many seconds, for a quick look
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    shorten: Option<u64>,
}

fn names() -> PossibleValuesParser {
    catalog::all().into_iter().map(|spec| spec.name).chain([ALL]).into()
}

impl DrillArgs {
    pub async fn run(&self, iris: &Path) -> Result<DrillReport> {
        let mut results = Vec::new();
        for mut spec in self.specs()? {
            let longest = self.shorten.map_or(Duration::MAX, Duration::from_secs);
            spec.scenario.phases = spec.scenario.phases.map(|phase| phase.min(longest));
            spec.scenario.knows_capacity &= !self.no_capacity;
            for &proxy in &self.proxies {
                eprintln!("{} on {:?} against {proxy:?}", spec.name, spec.servers);
                let mut runs = Vec::new();
                let mut running = JoinSet::new();
                for seed in 1..=self.seeds {
                    // A TLS handshake for each request takes most of a core.
                    let at_once = if spec.scenario.layer4 { 1 } else { self.parallel };
                    if running.len() == usize::from(at_once) {
                        runs.extend(running.join_next().await.transpose()?);
                    }
                    let iris = iris.to_owned();
                    let mut spec = spec.clone();
                    spec.scenario.seed = seed;
                    running.spawn(async move { run::run(&iris, &spec, proxy).await });
                }
                runs.extend(running.join_all().await);
                let mut runs = runs.into_iter().collect::<Result<Vec<_>>>()?;
                runs.sort_by_key(|run| run.seed);
                let others_failed_percent =
                    Spread::of(runs.iter().map(|run| run.others_failed_percent));
                results.push(DrillRow {
                    drill: spec.name,
                    workers: spec.servers,
                    proxy,
                    others_failed_percent,
                    runs,
                });
            }
        }
        Ok(DrillReport { results })
    }

    fn specs(&self) -> Result<Vec<catalog::DrillSpec>> {
        let mut specs = Vec::new();
        for spec in catalog::all() {
            let is_named = self.names.iter().any(|name| name == spec.name);
            for &servers in self
                .workers
                .iter()
                .filter(|_| is_named || self.names.iter().any(|name| name == ALL))
            {
                let scenario = servers.fit(spec.scenario.clone());
                ensure!(
                    scenario.is_some() || !is_named,
                    "{} runs only with --workers sample",
                    spec.name
                );
                specs.extend(scenario.map(|scenario| catalog::DrillSpec {
                    scenario,
                    servers,
                    ..spec.clone()
                }));
            }
        }
        Ok(specs)
    }
}
