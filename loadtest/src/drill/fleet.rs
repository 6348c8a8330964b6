//! A drill's worker processes: starting them, injecting faults, and restarting those that die.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use iris_core::Time;
use iris_core::sim::{Injection, Scenario};
use tempfile::TempDir;
use tokio::time::{Instant, interval, sleep, timeout};

use super::servers::{DIED, ServerKind};
use crate::http::Connection;
use crate::process::ChildProcess;
use crate::proxy::unused_addresses;

const SUPERVISION: Duration = Duration::from_millis(10);
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct DrillFleet<'a> {
    iris: &'a Path,
    scenario: &'a Scenario,
    kind: ServerKind,
    folder: TempDir,
    pub addresses: Vec<SocketAddr>,
    /// A running process, or when to start one.
    workers: Vec<Result<ChildProcess, Time>>,
    /// Without the deaths that applications report.
    crashes: u32,
}

impl<'a> DrillFleet<'a> {
    /// With `certificate`, a PEM text with its key, the workers speak TLS.
    pub async fn start(
        iris: &'a Path,
        scenario: &'a Scenario,
        kind: ServerKind,
        certificate: Option<&str>,
    ) -> Result<Self> {
        let addresses = unused_addresses().take(scenario.workers()).collect();
        let mut fleet = Self {
            iris,
            scenario,
            kind,
            folder: TempDir::new()?,
            addresses,
            workers: Vec::new(),
            crashes: 0,
        };
        if let Some(certificate) = certificate {
            fs::write(fleet.path("cert"), certificate)?;
        }
        ServerKind::install_apps(fleet.folder.path())?;
        for worker in 0..scenario.workers() {
            fleet.workers.push(Ok(fleet.spawn(worker)?));
        }
        // A supervisor listens before its children are there.
        let all_answer = async {
            for &address in &fleet.addresses {
                while greet(address, scenario.layer4).await.is_err() {
                    sleep(SUPERVISION).await;
                }
            }
        };
        timeout(START_TIMEOUT, all_answer).await?;
        Ok(fleet)
    }

    /// Injects the scenario's faults and restarts the dead, until the scenario ends.
    pub async fn supervise(&mut self, start: Instant) -> Result<()> {
        let mut injections = self.scenario.injections().into_iter().peekable();
        let mut ticks = interval(SUPERVISION);
        while Time::ZERO + start.elapsed() < self.scenario.end() {
            ticks.tick().await;
            let now = Time::ZERO + start.elapsed();
            while let Some((_, worker, injection)) = injections.next_if(|&(at, ..)| at <= now) {
                self.inject(worker, injection, now);
            }
            for worker in 0..self.workers.len() {
                match self.workers[worker].as_mut().map(ChildProcess::has_exited) {
                    Ok(true) if self.kind == ServerKind::Sample => {
                        self.inject(worker, Injection::Crash, now)
                    }
                    Ok(true) => self.workers[worker] = Err(now + self.scenario.restart),
                    Err(&mut due) if due <= now => self.workers[worker] = Ok(self.spawn(worker)?),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// The method and target of every request that reached a worker, a line each.
    pub fn deliveries(&self) -> Result<String> {
        Ok(fs::read_to_string(self.path("log"))?)
    }

    pub fn crashes(&self) -> Result<u32> {
        Ok(self.crashes + self.deliveries()?.lines().filter(|&line| line == DIED).count() as u32)
    }

    fn inject(&mut self, worker: usize, injection: Injection, now: Time) {
        let query = match injection {
            _ if self.workers[worker].is_err() => return,
            Injection::Hang(span) => format!("hang={}ms", span.as_millis()),
            Injection::Slowdown(factor) => format!("slowdown={factor}"),
            Injection::Report(cpu) => format!("cpu={cpu}"),
            Injection::Fail => format!("fail={}ms", self.scenario.end().since(now).as_millis()),
            Injection::Crash | Injection::Stop => {
                let restart = if injection == Injection::Stop {
                    self.scenario.fault_span().end
                } else {
                    now + self.scenario.restart
                };
                self.workers[worker] = Err(restart);
                self.crashes += 1;
                return;
            }
        };
        let address = self.addresses[worker];
        let request = format!("GET /?sleep=0s&{query} HTTP/1.1\r\nHost: a\r\n\r\n");
        tokio::spawn(
            async move { Connection::open(address).await?.exchange(request.as_bytes()).await },
        );
    }

    fn spawn(&self, worker: usize) -> Result<ChildProcess> {
        let mut command = self.kind.command(
            self.iris,
            self.folder.path(),
            self.scenario,
            worker,
            self.addresses[worker],
        );
        let log = File::options().create(true).append(true).open(self.path("log"))?;
        ChildProcess::start(command.stdin(Stdio::piped()).stdout(log))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

async fn greet(address: SocketAddr, speaks_tls: bool) -> Result<()> {
    let mut connection = Connection::open(address).await?;
    if !speaks_tls {
        connection.exchange(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n").await?;
    }
    Ok(())
}
