//! A router with sample workers, on which scenarios are played.

use std::time::Duration;

use iris_config::{Launch, Main};
use iris_core::Time;
use iris_core::sim::{Injection, RequestCounts, RequestResult, Scenario};
use iris_server::process::Server;
use iris_server::state::LifecycleStage;
use iris_server::telemetry::EventKind;
use tempfile::TempDir;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, interval};

use super::traffic;
use super::workers::WorkerProcess;
use crate::CommandError;
use crate::output::{counted, say};

const SUPERVISION: Duration = Duration::from_millis(20);

pub(super) struct Harness {
    pub(super) server: Server,
    workers: Vec<WorkerProcess>,
    last_event: u64,
    _state_dir: TempDir,
}

pub(super) struct Impact {
    pub(super) counts: RequestCounts,
    pub(super) crashes: usize,
}

impl Harness {
    pub(super) async fn start(scenario: &Scenario, pool_keys: &str) -> Result<Self, CommandError> {
        let start = |_| WorkerProcess::start("127.0.0.1:0", scenario);
        let workers = (0..scenario.workers()).map(start).collect::<Result<Vec<_>, _>>()?;
        let mut text = format!(
            "admin.address = '127.0.0.1:0'\nlisteners = [{{ address = '127.0.0.1:0' }}]\n\
             [pools.web]\nworker_capacity = {}\n{pool_keys}",
            scenario.slots
        );
        for (layer, workers) in workers.chunks(scenario.layer_size).enumerate() {
            let addresses: Vec<_> = workers.iter().map(|worker| &worker.address).collect();
            text += &format!("layers.host-{layer} = {addresses:?}\n");
        }
        let state_dir = tempfile::tempdir()?;
        let launch =
            Launch { state_dir: Some(state_dir.path().to_owned()), ..Launch::of(Main::Text(text)) };
        let server = Server::start(launch, Default::default()).await?;
        Ok(Self { server, workers, last_event: 0, _state_dir: state_dir })
    }

    /// It carries the token, unless that is the user's own and may guard other routers.
    pub(super) fn dashboard(&self) -> String {
        let manager = &self.server.manager;
        let snapshot = self.server.state.snapshots.current();
        let address = manager.admin_address();
        match snapshot.settings.admin_token {
            Some(_) => format!("http://{address}/ (sign in with IRIS_ADMIN_TOKEN)"),
            None => format!("http://{address}/#token={}", manager.token.get()),
        }
    }

    /// Prints the router's decisions. `each_second` gets the second and which workers run.
    pub(super) async fn play(
        &mut self,
        scenario: &Scenario,
        each_second: impl Fn(u64, &[bool], &RequestCounts),
    ) -> Impact {
        let (report, mut endings) = unbounded_channel();
        let traffic = traffic::send(scenario, self.server.listeners()[0], report);
        let mut impact = Impact { counts: RequestCounts::new(scenario), crashes: 0 };
        let watch = async {
            let began = Instant::now();
            let mut ticks = interval(SUPERVISION);
            let mut second = 0;
            while !(endings.is_closed() && endings.is_empty()) {
                ticks.tick().await;
                impact.crashes += self.supervise(scenario, Time::ZERO + began.elapsed());
                while let Ok((arrival, is_good)) = endings.try_recv() {
                    let ending = RequestResult { is_good, latency: Duration::ZERO, worker: None };
                    impact.counts.record(&arrival, ending);
                }
                for event in self.server.state.telemetry.events.after(self.last_event, usize::MAX) {
                    self.last_event = event.id;
                    let is_routine = matches!(
                        event.kind,
                        EventKind::WorkerDown
                            | EventKind::WorkerUp
                            | EventKind::WorkerCrashed
                            | EventKind::WorkerHung
                    );
                    if !is_routine {
                        say(&format!("        {}", event.text));
                    }
                }
                if began.elapsed().as_secs() > second {
                    second += 1;
                    let running: Vec<_> =
                        self.workers.iter().map(WorkerProcess::is_running).collect();
                    each_second(second, &running, &impact.counts);
                }
            }
        };
        tokio::join!(traffic, watch);
        impact
    }

    /// Faults share an endpoint, so one's verdict would hide the next.
    pub(super) fn release_all(&self) {
        for pool in &self.server.state.snapshots.current().pools {
            pool.routing
                .convicted()
                .into_iter()
                .for_each(|(subject, _)| _ = pool.routing.release(subject));
        }
    }

    pub(super) async fn stop(self) {
        self.server.stop_accepting(LifecycleStage::Stopping);
        self.server.drain().await;
    }

    /// Returns how many workers have died since the last call.
    fn supervise(&mut self, scenario: &Scenario, now: Time) -> usize {
        if scenario.fault_span().contains(&now) {
            for (_, worker, injection) in scenario.injections() {
                match injection {
                    Injection::Stop => self.workers[worker].keep_stopped(),
                    Injection::Fail => {
                        self.workers[worker].fail_for(scenario.fault_span().end.since(now))
                    }
                    _ => {}
                }
            }
        }
        self.workers.iter_mut().map(|worker| usize::from(worker.supervise(scenario))).sum()
    }
}

impl Impact {
    pub(super) fn describe(&self) -> String {
        format!(
            "{} killed, {:.1}% of other tenants' requests failed, {} hurt.",
            counted(self.crashes, "worker"),
            self.counts.failed_share() * 100.0,
            counted(self.counts.others_hurt.len(), "other tenant")
        )
    }
}
