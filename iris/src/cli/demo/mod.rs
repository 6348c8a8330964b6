//! `iris demo`.

mod traffic;
mod worker;
mod workers;

use std::collections::BTreeSet;
use std::time::Duration;

use clap::{Args, Subcommand};
use tokio::time::sleep;

use super::Failure;
use super::output::say;
use super::run::Interruption;
use crate::config::Config;
use crate::process::Server;
use workers::Process;

const LAYERS: usize = 4;
const LAYER_SIZE: usize = 8;
const TENANTS: usize = 100;
const REQUESTS_PER_SCENE: usize = 600;
const SCENE: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(super) struct Demo {
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Subcommand)]
enum Part {
    /// Run one sample worker
    Worker(worker::Worker),
}

impl Demo {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        if let Some(Part::Worker(worker)) = self.part {
            return worker.execute().await;
        }
        let mut interruption = Interruption::new()?;
        tokio::select! {
            told = tell() => told,
            () = interruption.next() => Ok(()),
        }
    }
}

async fn tell() -> Result<(), Failure> {
    let start = |_| Process::start("127.0.0.1:0");
    let mut workers = (0..LAYERS * LAYER_SIZE).map(start).collect::<Result<Vec<_>, _>>()?;
    let state = tempfile::tempdir()?;
    let mut text =
        "admin.address = '127.0.0.1:0'\nlisteners = [{ address = '127.0.0.1:0' }]\n".to_owned();
    for (layer, workers) in workers.chunks(LAYER_SIZE).enumerate() {
        let addresses: Vec<_> = workers.iter().map(|worker| &worker.address).collect();
        text += &format!("pools.web.layers.host-{layer} = {addresses:?}\n");
    }
    let config = Config { state_dir: Some(state.path().to_owned()), ..Config::generated(&text)? };
    let server = Server::start(config).await?;
    say(&format!(
        "{TENANTS} tenants share {LAYERS} layers of {LAYER_SIZE} worker processes, 2 of each layer apiece."
    ));

    let footprint = server.fleet.pools[0].routing.placement().footprint(&traffic::host(0), 2);
    let scenes = [
        ("All is well.", Vec::new()),
        ("Every worker of tenant-0 is killed.", footprint),
        ("A whole layer is killed as well.", (0..LAYER_SIZE).collect()),
    ];
    for (caption, victims) in scenes {
        let kill = async {
            sleep(SCENE / 4).await;
            victims.iter().for_each(|&victim| workers[victim].kill());
        };
        let sent = traffic::send(server.listeners[0], TENANTS, REQUESTS_PER_SCENE, SCENE);
        let (outcomes, ()) = tokio::join!(sent, kill);
        let failed = || outcomes.iter().filter(|outcome| !outcome.served);
        let hurt: BTreeSet<_> = failed().map(|outcome| traffic::host(outcome.tenant)).collect();
        let map: Vec<String> = (workers.chunks_mut(LAYER_SIZE))
            .map(|layer| layer.iter_mut().map(|w| if w.is_running() { '#' } else { '.' }).collect())
            .collect();
        say(&format!("\n{caption}\n  workers  {}", map.join(" ")));
        say(&format!(
            "  failed   {} of {} requests, of tenants {hurt:?}",
            failed().count(),
            outcomes.len()
        ));
    }
    server.drain().await;
    Ok(())
}
