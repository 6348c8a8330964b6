//! What reloads, upgrades and killed processes cost the requests that pass meanwhile.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use serde_json::json;
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

use super::{Harness, WAIT_LIMIT, config, millis, post};
use crate::http::Connection;
use crate::proxy::host;
use crate::spread::Spread;

const TENANTS: usize = 1000;
/// Of these, every eighth opens a connection for each request.
const CLIENTS: usize = 32;
const PAUSE: Duration = Duration::from_millis(4);
const BETWEEN_FAULTS: Duration = Duration::from_millis(200);
const SETTINGS: &str = "reload = { watch = false, bake = '0s' }";

#[derive(Args)]
pub struct Continuity {
    #[arg(long, default_value_t = 100)]
    reloads: usize,
    #[arg(long, default_value_t = 10)]
    upgrades: usize,
    /// Of the serving process, and as many of the supervisor
    #[arg(long, default_value_t = 10)]
    kills: usize,
}

#[derive(Serialize)]
pub struct Report(Vec<Phase>);

#[derive(Serialize)]
struct Phase {
    name: &'static str,
    times: usize,
    #[serde(flatten)]
    counts: RequestCounts,
    /// For a killed serving process, until a new request is answered.
    each_ms: Spread,
}

#[derive(Default, Serialize)]
struct RequestCounts {
    requests: u64,
    failed: u64,
    refused_connections: u64,
}

impl Continuity {
    pub async fn run(&self, iris: &Path) -> Result<Report> {
        LocalSet::new().run_until(self.run_phases(iris)).await
    }

    async fn run_phases(&self, iris: &Path) -> Result<Report> {
        let harness = Harness::start(iris, SETTINGS, "").await?;
        let router = &harness.router;
        let counts = Rc::<RefCell<RequestCounts>>::default();
        let lines = (0..TENANTS)
            .map(|n| json!({ "name": format!("t{n}"), "hosts": [host(n)] }).to_string() + "\n");
        router.command("POST", "/v1/tenants", &lines.collect::<String>()).await?;
        for number in 0..CLIENTS {
            tokio::task::spawn_local(client(router.address, number % 8 != 0, counts.clone()));
        }
        sleep(BETWEEN_FAULTS).await;
        let supervisor = Cell::new(router.process.id());
        Ok(Report(vec![
            Phase::run("reload", self.reloads, &counts, async |round| {
                reload(&harness, round).await
            })
            .await?,
            Phase::run("upgrade", self.upgrades, &counts, async |_| upgrade(&harness).await)
                .await?,
            Phase::run("kill serving process", self.kills, &counts, async |_| {
                kill_serving(&harness).await
            })
            .await?,
            Phase::run("kill supervisor", self.kills, &counts, async |_| {
                kill_supervisor(&harness, &supervisor).await
            })
            .await?,
        ]))
    }
}

impl Phase {
    async fn run(
        name: &'static str,
        times: usize,
        counts: &RefCell<RequestCounts>,
        fault: impl AsyncFn(usize) -> Result<Duration>,
    ) -> Result<Self> {
        let mut spans = Vec::new();
        for round in 0..times {
            spans.push(millis(fault(round).await?));
            sleep(BETWEEN_FAULTS).await;
        }
        Ok(Self { name, times, counts: counts.take(), each_ms: Spread::of(spans.into_iter()) })
    }
}

/// Each takes another worker out of the pool, and so moves tenants.
async fn reload(harness: &Harness, round: usize) -> Result<Duration> {
    let mut layers = harness.layers.clone();
    let began = Instant::now();
    layers[round % 4].pop();
    harness.router.rewrite_config(&config(harness.router.address, &layers, SETTINGS))?;
    harness.router.command("POST", "/v1/config/reload", "").await.map(|()| began.elapsed())
}

async fn upgrade(harness: &Harness) -> Result<Duration> {
    let began = Instant::now();
    harness.router.order("upgrade").await.map(|()| began.elapsed())
}

async fn serving(harness: &Harness) -> Result<u32> {
    Ok(harness.router.admin("/v1/config").await?["pid"].as_u64().context("no pid")? as u32)
}

fn kill(id: u32) -> Result<()> {
    Ok(kill_process(Pid::from_raw(id as i32).context("no such process")?, Signal::KILL)?)
}

async fn kill_serving(harness: &Harness) -> Result<Duration> {
    let id = serving(harness).await?;
    let began = Instant::now();
    kill(id)?;
    // The first may still be taken by the process that is dying.
    while post(&mut Connection::open(harness.router.address).await?, &host(0)).await.ok()
        != Some(200)
        || serving(harness).await.ok() == Some(id)
    {
        ensure!(began.elapsed() < WAIT_LIMIT, "service did not come back");
    }
    Ok(began.elapsed())
}

/// Takes until a stand-in has been started.
async fn kill_supervisor(harness: &Harness, supervisor: &Cell<u32>) -> Result<Duration> {
    let id = serving(harness).await?;
    let began = Instant::now();
    kill(supervisor.get())?;
    let is_stand_in = |&child: &u32| {
        let environment = std::fs::read(format!("/proc/{child}/environ")).unwrap_or_default();
        child != supervisor.get()
            && memchr::memmem::find(&environment, b"IRIS_ROLE=stand-in").is_some()
    };
    loop {
        if let Some(next) = crate::process::family_of(id).into_iter().find(is_stand_in) {
            supervisor.set(next);
            return Ok(began.elapsed());
        }
        ensure!(began.elapsed() < WAIT_LIMIT, "no supervisor took over");
        sleep(Duration::from_millis(1)).await;
    }
}

/// It ends with the drill.
async fn client(
    address: std::net::SocketAddr,
    keeps_alive: bool,
    counts: Rc<RefCell<RequestCounts>>,
) {
    let mut kept = None;
    loop {
        sleep(if keeps_alive { PAUSE } else { PAUSE * 4 }).await;
        let opened = match kept.take() {
            Some(connection) => Ok(connection),
            None => Connection::open(address).await,
        };
        let Ok(mut connection) = opened else {
            counts.borrow_mut().refused_connections += 1;
            continue;
        };
        let answer =
            timeout(WAIT_LIMIT, post(&mut connection, &host(fastrand::usize(..TENANTS)))).await;
        let is_good = matches!(answer, Ok(Ok(200)));
        let counts = &mut *counts.borrow_mut();
        counts.requests += 1;
        counts.failed += u64::from(!is_good);
        kept = (is_good && keeps_alive && !connection.is_closing).then_some(connection);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:22}times  requests  failed  refused  each, ms", "")?;
        self.0.iter().try_for_each(|Phase { name, times, counts, each_ms }| {
            let RequestCounts { requests, failed, refused_connections: refused } = counts;
            writeln!(f, "{name:22}{times:5}  {requests:8}  {failed:6}  {refused:7}  {each_ms:.1}")
        })
    }
}
