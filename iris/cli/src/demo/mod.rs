//! `iris demo`.

mod encore;
mod rig;
mod service;
mod story;
mod traffic;
mod worker;
mod workers;

use std::io::{self, IsTerminal as _};

use clap::{Args, Subcommand};
use iris_server::process::Interruption;

use super::Failure;
use super::output::say;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Demo {
    /// After the story, play more faults for the dashboard until stopped [default: on a terminal]
    #[arg(long)]
    stay: bool,
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Subcommand)]
enum Part {
    /// Run one sample worker
    ///
    /// It answers HTTP/1.1 and HTTP/2 with JSON that says who served the request and what arrived.
    /// /healthz answers at once. Any client can make it misbehave, by the query:
    ///
    ///   sleep=2s     this request takes so long
    ///   status=500   this request gets that status
    ///   crash        exit at once; crash=500ms answers first, and exits so much later
    ///   hang=5s      answer nobody for so long
    ///   slowdown=5   from now on, take so many times as long
    ///   cpu=0.95     from now on, report this CPU utilization
    #[command(verbatim_doc_comment)]
    Worker(worker::Worker),
}

impl Demo {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        if let Some(Part::Worker(worker)) = self.part {
            return worker.execute().await;
        }
        let mut interruption = Interruption::new()?;
        tokio::select! {
            told = perform(self.stay || io::stdout().is_terminal()) => told,
            () = interruption.next() => Ok(()),
        }
    }
}

async fn perform(stays: bool) -> Result<(), Failure> {
    let mut rig = story::tell().await?;
    match stays {
        true => encore::play(&mut rig).await,
        false => {
            say("\nThat router has stopped. `iris demo --stay` keeps it and its dashboard up.")
        }
    }
    rig.stop().await;
    Ok(())
}
