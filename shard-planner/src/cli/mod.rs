//! The `shard-planner` command. Each subcommand is one file, which ends in `Output::show`.

mod audit;
mod configured;
mod diff;
mod input;
mod odds;
mod output;
mod plots;
mod recommend;
mod simulate;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use iris_config::{Diagnostic, Invalid};
use output::{Output, print_to_stderr};

use crate::Error;

/// Know the blast radius of a bad tenant before you deploy.
#[derive(Parser)]
#[command(name = "shard-planner", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// The exact odds of a layout, beside other ways to use the same workers
    Odds(odds::OddsArgs),
    /// The smallest layout that meets a target risk and carries the load
    Recommend(recommend::RecommendArgs),
    /// Where a config puts its tenants, and who is hurt by a failure
    Audit(audit::AuditArgs),
    /// Which tenants move between two configs
    Diff(diff::DiffArgs),
    /// A fault played against the router's own decisions, in virtual time
    Simulate(simulate::SimulateArgs),
}

/// Why a command did not succeed.
enum CommandError {
    /// Exit status 2.
    Usage(Error),
    /// Exit status 2.
    Setup(Vec<Diagnostic>),
    /// Exit status 1.
    Failed(Error),
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        Self::Usage(error)
    }
}

impl From<Invalid> for CommandError {
    fn from(Invalid(errors): Invalid) -> Self {
        Self::Setup(errors)
    }
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Odds(odds) => odds.execute(),
        Command::Recommend(recommend) => recommend.execute(),
        Command::Audit(audit) => audit.execute(),
        Command::Diff(diff) => diff.execute(),
        Command::Simulate(simulate) => simulate.execute(),
    };
    let described = |error: Error| vec![output::diagnostic("error", &error)];
    let (errors, status) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(CommandError::Failed(error)) => (described(error), 1),
        Err(CommandError::Usage(error)) => (described(error), 2),
        Err(CommandError::Setup(errors)) => (errors.iter().map(ToString::to_string).collect(), 2),
    };
    errors.iter().for_each(|error| print_to_stderr(error));
    ExitCode::from(status)
}
