//! `shard-planner simulate`.

mod describe;
mod memory;
mod report;
mod setup;

use std::time::Duration;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use iris_core::sim::Scenario;
use iris_core::{PoolSpec, Time};
use report::{RunReport, SimulationReport};
use setup::ScenarioArgs;

use super::configured::ConfigArgs;
use super::{CommandError, Output};
use crate::error::within;

const MAX_SEEDS: u64 = 1000;

#[derive(Args)]
pub(super) struct SimulateArgs {
    #[command(flatten)]
    setup: ScenarioArgs,
    #[command(flatten)]
    config: ConfigArgs,
    /// The first seed. It decides placement, traffic and the fault
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Runs, each with the next seed
    #[arg(long, value_name = "N", default_value_t = 1)]
    seeds: u64,
    #[command(flatten)]
    output: Output,
}

impl SimulateArgs {
    pub(super) fn execute(self) -> Result<(), CommandError> {
        within("the number of seeds", self.seeds, 1..=MAX_SEEDS)?;
        let configured = self.config.load()?;
        let scenario = self.setup.scenario(configured.as_ref())?;
        let mut spec = scenario.pool_spec();
        if let Some(configured) = configured {
            let PoolSpec { layers, other_routers, .. } = spec;
            spec = PoolSpec {
                layers,
                other_routers,
                local_layer: None,
                ..configured.pool.spec.clone()
            };
        }
        let report =
            SimulationReport::new(&self.setup.fault, &scenario, self.play(&scenario, &spec));
        self.output.show(&report, &describe::document(&report, &scenario))
    }

    /// One run after the other, since a large one takes much memory.
    fn play(&self, scenario: &Scenario, spec: &PoolSpec) -> Vec<RunReport> {
        let millis = |span: Duration| span.as_millis() as u64;
        let length = millis(scenario.end().since(Time::ZERO));
        // It draws on stderr, and only if that is a terminal.
        let bar = ProgressBar::new(length * self.seeds);
        if let Ok(style) = ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left") {
            bar.set_style(style);
        }
        let run = |done: u64| {
            let scenario = Scenario { seed: self.seed.wrapping_add(done), ..scenario.clone() };
            let outcome = scenario.simulate_with(spec, |now| {
                bar.set_position(done * length + millis(now.since(Time::ZERO)).min(length));
            });
            RunReport::new(&scenario, &outcome)
        };
        let runs = (0..self.seeds).map(run).collect();
        bar.finish_and_clear();
        runs
    }
}
