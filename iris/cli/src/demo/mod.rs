//! `iris demo`.

mod fault_loop;
mod harness;
mod intro;
mod service;
mod traffic;
mod worker;
mod workers;

use std::io::{self, IsTerminal as _};

use clap::{Args, Subcommand};
use iris_server::process::Interruption;

use super::CommandError;
use super::output::say;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct DemoArgs {
    /// After the intro, play more faults for the dashboard until stopped [default: on a terminal]
    #[arg(long)]
    stay: bool,
    #[command(subcommand)]
    command: Option<DemoCommand>,
}

#[derive(Subcommand)]
enum DemoCommand {
    /// Run one sample worker
    ///
    /// It answers HTTP/1.1 and HTTP/2 with JSON that says who served the request and what arrived.
    /// /healthz answers at once. Any client can make it misbehave, by the query:
    ///
    ///   sleep=2s     this request takes so long
    ///   status=500   this request gets that status
    ///   crash        exit at once; crash=500ms answers first, and exits so much later
    ///   hang=5s      answer nobody for so long
    ///   fail=30s     answer everyone with 500 at once for so long, and still pass /healthz
    ///   slowdown=5   from now on, take so many times as long
    ///   cpu=0.95     from now on, report this CPU utilization
    #[command(verbatim_doc_comment)]
    Worker(worker::WorkerArgs),
}

impl DemoArgs {
    pub(super) async fn execute(self) -> Result<(), CommandError> {
        if let Some(DemoCommand::Worker(worker)) = self.command {
            return worker.execute().await;
        }
        let mut interruption = Interruption::new()?;
        tokio::select! {
            outcome = run_demo(self.stay || io::stdout().is_terminal()) => outcome,
            () = interruption.next() => Ok(()),
        }
    }
}

async fn run_demo(stays: bool) -> Result<(), CommandError> {
    let mut harness = intro::run().await?;
    match stays {
        true => fault_loop::play(&mut harness).await,
        false => {
            say("\nThat router has stopped. `iris demo --stay` keeps it and its dashboard up.")
        }
    }
    harness.stop().await;
    Ok(())
}
