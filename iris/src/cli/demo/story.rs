//! The same poison tenant twice: behind a plain balancer, and behind IRIS.

use std::time::Duration;

use iris_core::sim::{Ending, Fault, Scenario, Tally};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, interval};

use super::traffic;
use super::workers::Process;
use crate::admin::api::show_tenant;
use crate::cli::output::{counted, say};
use crate::cli::{Failure, explain};
use crate::config::{Launch, Main};
use crate::fleet::{Fleet, Stage};
use crate::process::Server;

const SUPERVISION: Duration = Duration::from_millis(20);

/// Every tenant may use every worker, and nobody is blamed. Probes and retries remain.
const UNSHARDED: &str = "shard_size = 8\nquarantine.mode = 'off'\n";

pub(super) async fn tell() -> Result<(), Failure> {
    let scenario = Scenario {
        fault: Fault::named("poison").unwrap_or(Fault::None),
        tenants: 100,
        rate: 200.0,
        service: Duration::from_millis(100),
        phases: [1, 6, 0].map(Duration::from_secs),
        ..Scenario::default()
    };
    let culprit = Scenario::tenant_name(scenario.culprits()[0]);
    say(&format!(
        "{} tenants share {} layers of {} worker processes. A killed worker restarts in {} s.\n\
         After one second, tenant {culprit} starts to send requests that kill the worker that gets them.",
        scenario.tenants,
        scenario.layers,
        scenario.layer_size,
        scenario.restart.as_secs()
    ));

    say("\nFirst without shards, as behind any balancer with health checks and retries:\n");
    let plain = act(&scenario, UNSHARDED, |_| ()).await?;
    say("\nNow with IRIS's defaults:\n");
    let sharded = act(&scenario, "", |fleet| {
        if let Ok(detail) = show_tenant(fleet, &culprit) {
            say(&format!("\n$ iris explain {culprit}\n{}", explain::describe(&detail)));
        }
    });
    let sharded = sharded.await?;
    say(&format!("\nWithout shards: {plain}\nWith IRIS:      {sharded}"));
    Ok(())
}

/// Plays the scenario on fresh workers, and returns a sentence on what it cost.
async fn act(
    scenario: &Scenario,
    pool_keys: &str,
    epilogue: impl FnOnce(&Fleet),
) -> Result<String, Failure> {
    let start = |_| Process::start("127.0.0.1:0", scenario);
    let mut workers = (0..scenario.workers()).map(start).collect::<Result<Vec<_>, _>>()?;
    let mut text = format!(
        "admin.address = '127.0.0.1:0'\nlisteners = [{{ address = '127.0.0.1:0' }}]\n\
         [pools.web]\nworker_capacity = {}\n{pool_keys}",
        scenario.slots
    );
    for (layer, workers) in workers.chunks(scenario.layer_size).enumerate() {
        let addresses: Vec<_> = workers.iter().map(|worker| &worker.address).collect();
        text += &format!("layers.host-{layer} = {addresses:?}\n");
    }
    let state = tempfile::tempdir()?;
    let launch =
        Launch { state_dir: Some(state.path().to_owned()), ..Launch::of(Main::Text(text)) };
    let server = Server::start(launch, Default::default()).await?;

    let (report, mut endings) = unbounded_channel();
    let (mut tally, mut crashes) = (Tally::new(scenario), 0);
    let watch = async {
        let (began, mut pace, mut shown, mut last_event) =
            (Instant::now(), interval(SUPERVISION), 0, 0);
        say("  time  workers (# up, . killed)             other tenants' failed requests");
        while !(endings.is_closed() && endings.is_empty()) {
            pace.tick().await;
            crashes += workers
                .iter_mut()
                .map(|worker| usize::from(worker.supervise(scenario)))
                .sum::<usize>();
            while let Ok((arrival, is_good)) = endings.try_recv() {
                tally.record(&arrival, Ending { is_good, latency: Duration::ZERO, worker: None });
            }
            for event in server.fleet.events.after(last_event, usize::MAX) {
                last_event = event.id;
                event.tenant.inspect(|_| say(&format!("        {}", event.text)));
            }
            if began.elapsed().as_secs() > shown {
                shown += 1;
                say(&format!(
                    "  {shown:2} s  {}  {}",
                    map(&workers, scenario),
                    tally.others_failed
                ));
            }
        }
    };
    tokio::join!(traffic::send(scenario, server.listeners()[0], report), watch);
    epilogue(&server.fleet);
    server.stop_accepting(Stage::Stopping);
    server.drain().await;
    Ok(format!(
        "{} killed, {:.1}% of other tenants' requests failed, {} hurt.",
        counted(crashes, "worker"),
        tally.failed_share() * 100.0,
        counted(tally.others_hurt.len(), "other tenant")
    ))
}

fn map(workers: &[Process], scenario: &Scenario) -> String {
    let layer =
        |layer: &[Process]| layer.iter().map(|w| if w.is_running() { '#' } else { '.' }).collect();
    workers.chunks(scenario.layer_size).map(layer).collect::<Vec<String>>().join(" ")
}
