//! The `iris` command.

mod changes;
mod check;
mod demo;
mod drain;
mod explain;
mod output;
mod remote;
mod rollout;
mod run;
mod shard;
mod status;
mod tenants;

use std::io::{self, Write as _};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::config::{Diagnostic, Invalid, Problem};
use crate::process;
use crate::reload::{Refusal, taster};

const DEFAULT_CONFIG: &str = "iris.toml";

/// A multi-tenant ingress router that keeps each tenant on its own shuffle shards.
#[derive(Parser)]
#[command(name = "iris", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve traffic
    Run(run::Run),
    /// Start sample workers, the router and traffic, and watch a poison tenant be contained
    Demo(demo::Demo),
    /// Validate a config and print the isolation that it gives
    Check(check::Check),
    /// Print a tenant's shards, without a running router
    Shard(shard::Shard),
    /// Show the health of a running router's workers
    Status(status::Status),
    /// Show a tenant's workers and state, and the evidence against it
    Explain(explain::Explain),
    /// Confine a tenant to the quarantine pool, or else to one of its workers
    Quarantine(explain::Quarantine),
    /// End a tenant's quarantine, probation or suspicion
    Release(explain::Explain),
    /// Send a worker nothing new
    Drain(drain::Drain),
    /// Put a drained worker back in service
    Undrain(drain::Selection),
    /// Add, remove, list and import tenants
    Tenants(tenants::Tenants),
    /// Have a running router read its files again
    Reload(changes::Reload),
    /// Go back to an earlier generation of the config
    Rollback(changes::Rollback),
    /// Push a change of tenants to several routers in waves, and undo it on a regression
    Rollout(rollout::Rollout),
    /// Hand the sockets to a new binary, without dropping a request
    Upgrade(changes::Upgrade),
    /// Write the store in state_dir anew, saving what can be saved of a damaged one
    Rebuild(changes::Rebuild),
    #[command(name = taster::COMMAND, hide = true)]
    Taste,
}

#[derive(Args)]
struct ConfigFile {
    /// The config file
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
}

/// Why a command did not succeed.
enum Failure {
    /// Exit status 2.
    Usage(Vec<Diagnostic>),
    /// Exit status 1.
    Failed(Diagnostic),
    /// Another process has told why.
    Exited(u8),
}

impl Failure {
    fn usage(cause: impl Into<String>, help: &str) -> Self {
        Self::Usage(vec![Problem::new(cause, help).at(None)])
    }

    fn into_cause(self) -> String {
        match self {
            Self::Usage(errors) => Invalid(errors).to_string(),
            Self::Failed(error) => Invalid::from(error).to_string(),
            Self::Exited(status) => format!("exit status {status}"),
        }
    }

    fn failed(cause: impl Into<String>, help: &str) -> Self {
        Self::Failed(Problem::new(cause, help).at(None))
    }
}

impl From<Invalid> for Failure {
    fn from(Invalid(errors): Invalid) -> Self {
        Self::Usage(errors)
    }
}

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Self {
        Self::Usage(vec![error])
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let is_invalid = matches!(refusal, Refusal::Invalid(_));
        let Invalid(mut errors) = refusal.explain();
        errors.pop_if(|_| !is_invalid).map_or(Self::Usage(errors), Self::Failed)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        process::cannot_start(&error).into()
    }
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(run) => block_on(run.execute()),
        Command::Demo(demo) => block_on(demo.execute()),
        Command::Check(check) => check.execute(),
        Command::Shard(shard) => shard.execute(),
        Command::Status(status) => block_on(status.execute()),
        Command::Explain(explain) => block_on(explain.execute()),
        Command::Quarantine(quarantine) => block_on(quarantine.execute()),
        Command::Release(tenant) => block_on(tenant.release()),
        Command::Drain(drain) => block_on(drain.execute()),
        Command::Undrain(workers) => block_on(workers.undrain()),
        Command::Tenants(tenants) => block_on(tenants.execute()),
        Command::Reload(reload) => block_on(reload.execute()),
        Command::Rollback(rollback) => block_on(rollback.execute()),
        Command::Rollout(rollout) => block_on(rollout.execute()),
        Command::Upgrade(upgrade) => block_on(upgrade.execute()),
        Command::Rebuild(rebuild) => block_on(rebuild.execute()),
        Command::Taste => taster::work().map_err(Failure::from),
    };
    let (errors, status) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Failed(error)) => (vec![error], 1),
        Err(Failure::Usage(errors)) => (errors, 2),
        Err(Failure::Exited(status)) => (Vec::new(), status),
    };
    show(&errors);
    ExitCode::from(status)
}

fn show(diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        let _ = writeln!(io::stderr(), "{diagnostic}");
    }
}

fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
