//! What open connections cost in memory, and where they land. Neither varies enough to need rounds.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::client::{Caller, Client};
use super::report::{Entry, Row};
use super::stage::Stage;
use super::work::Work;
use crate::process::Process;

/// Long enough for a proxy to have put a connection to rest.
const SETTLE: Duration = Duration::from_millis(200);

pub async fn idle_memory(stage: &Stage<'_>, work: Work) -> Result<Row> {
    let count = usize::from(stage.bench.held);
    let mut entries = Vec::new();
    for contender in stage.contenders(work).await? {
        let caller = &contender.caller;
        let process = &contender.proxy.process;
        // Tenants' state, connections to workers and code pages are no part of the cost.
        let mut first = caller.connect(0).await?;
        for tenant in 0..caller.tenants {
            caller.call(&mut first, tenant).await?;
        }
        let before = process.resident_mib()?;
        let mut held = hold(caller, count).await?;
        let grown = process.resident_mib()? - before;
        // A proxy that had closed them would look thrifty.
        for client in &mut held {
            caller.call(client, 0).await?;
        }
        entries.push(Entry::new(&contender.name, vec![grown * 1024.0 / count as f64]));
    }
    Ok(Row::new(work, entries))
}

pub async fn spread_over_threads(stage: &Stage<'_>) -> Result<Row> {
    let iris = stage.iris(Work::Threads, stage.tenants(), 2).await?;
    let before = watched_sockets(&iris.proxy.process);
    let held = iris.caller.clients(stage.bench.held.into()).await?;
    sleep(SETTLE).await;
    let after = watched_sockets(&iris.proxy.process);
    ensure!(before.len() == after.len(), "the router's event loops changed");
    let gained = after.iter().zip(before).map(|(after, before)| after.saturating_sub(before));
    let share = gained.max().unwrap_or(0) as f64 / held.len() as f64;
    Ok(Row::new(Work::Threads, vec![Entry::new(&iris.name, vec![share * 100.0])]))
}

/// Connections that have each had one request.
async fn hold(caller: &Caller, count: usize) -> Result<Vec<Client>> {
    let mut held = Vec::new();
    for tenant in (0..caller.tenants).cycle().take(count) {
        let mut client = caller.connect(tenant).await?;
        caller.call(&mut client, tenant).await?;
        held.push(client);
    }
    sleep(SETTLE).await;
    Ok(held)
}

/// How many descriptors each event loop watches. Every thread has a loop of its own.
fn watched_sockets(process: &Process) -> Vec<usize> {
    let infos = process.descriptors().into_iter().flat_map(fs::read_to_string);
    infos.map(|info| info.matches("tfd:").count()).filter(|&count| count > 0).collect()
}
