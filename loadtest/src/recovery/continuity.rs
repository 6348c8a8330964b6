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

use super::{PATIENCE, Rig, ask, config, millis};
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
    tally: Tally,
    /// For a killed serving process, until a new request is answered.
    each_ms: Spread,
}

#[derive(Default, Serialize)]
struct Tally {
    requests: u64,
    failed: u64,
    refused_connections: u64,
}

impl Continuity {
    pub async fn run(&self, iris: &Path) -> Result<Report> {
        LocalSet::new().run_until(self.play(iris)).await
    }

    async fn play(&self, iris: &Path) -> Result<Report> {
        let rig = Rig::start(iris, SETTINGS, "").await?;
        let router = &rig.router;
        let tally = Rc::<RefCell<Tally>>::default();
        let lines = (0..TENANTS)
            .map(|n| json!({ "name": format!("t{n}"), "hosts": [host(n)] }).to_string() + "\n");
        router.command("POST", "/v1/tenants", &lines.collect::<String>()).await?;
        for number in 0..CLIENTS {
            tokio::task::spawn_local(client(router.address, number % 8 != 0, tally.clone()));
        }
        sleep(BETWEEN_FAULTS).await;
        let supervisor = Cell::new(router.process.id());
        Ok(Report(vec![
            Phase::play("reload", self.reloads, &tally, async |round| reload(&rig, round).await)
                .await?,
            Phase::play("upgrade", self.upgrades, &tally, async |_| upgrade(&rig).await).await?,
            Phase::play("kill serving process", self.kills, &tally, async |_| {
                kill_serving(&rig).await
            })
            .await?,
            Phase::play("kill supervisor", self.kills, &tally, async |_| {
                kill_supervisor(&rig, &supervisor).await
            })
            .await?,
        ]))
    }
}

impl Phase {
    async fn play(
        name: &'static str,
        times: usize,
        tally: &RefCell<Tally>,
        fault: impl AsyncFn(usize) -> Result<Duration>,
    ) -> Result<Self> {
        let mut spans = Vec::new();
        for round in 0..times {
            spans.push(millis(fault(round).await?));
            sleep(BETWEEN_FAULTS).await;
        }
        Ok(Self { name, times, tally: tally.take(), each_ms: Spread::of(spans.into_iter()) })
    }
}

/// Each takes another worker out of the pool, and so moves tenants.
async fn reload(rig: &Rig, round: usize) -> Result<Duration> {
    let mut layers = rig.layers.clone();
    let began = Instant::now();
    layers[round % 4].pop();
    rig.router.rewrite_config(&config(rig.router.address, &layers, SETTINGS))?;
    rig.router.command("POST", "/v1/config/reload", "").await.map(|()| began.elapsed())
}

async fn upgrade(rig: &Rig) -> Result<Duration> {
    let began = Instant::now();
    rig.router.order("upgrade").await.map(|()| began.elapsed())
}

async fn serving(rig: &Rig) -> Result<u32> {
    Ok(rig.router.admin("/v1/config").await?["pid"].as_u64().context("no pid")? as u32)
}

fn kill(id: u32) -> Result<()> {
    Ok(kill_process(Pid::from_raw(id as i32).context("no such process")?, Signal::KILL)?)
}

async fn kill_serving(rig: &Rig) -> Result<Duration> {
    let id = serving(rig).await?;
    let began = Instant::now();
    kill(id)?;
    // The first may still be taken by the process that is dying.
    while ask(&mut Connection::open(rig.router.address).await?, &host(0)).await.ok() != Some(200)
        || serving(rig).await.ok() == Some(id)
    {
        ensure!(began.elapsed() < PATIENCE, "service did not come back");
    }
    Ok(began.elapsed())
}

/// Takes until a stand-in has been started.
async fn kill_supervisor(rig: &Rig, supervisor: &Cell<u32>) -> Result<Duration> {
    let id = serving(rig).await?;
    let began = Instant::now();
    kill(supervisor.get())?;
    let is_stand_in = |&child: &u32| {
        let words = std::fs::read(format!("/proc/{child}/environ")).unwrap_or_default();
        child != supervisor.get() && memchr::memmem::find(&words, b"IRIS_ROLE=stand-in").is_some()
    };
    loop {
        if let Some(next) = crate::process::family_of(id).into_iter().find(is_stand_in) {
            supervisor.set(next);
            return Ok(began.elapsed());
        }
        ensure!(began.elapsed() < PATIENCE, "no supervisor took over");
        sleep(Duration::from_millis(1)).await;
    }
}

/// It ends with the drill.
async fn client(address: std::net::SocketAddr, keeps: bool, tally: Rc<RefCell<Tally>>) {
    let mut kept = None;
    loop {
        sleep(if keeps { PAUSE } else { PAUSE * 4 }).await;
        let opened = match kept.take() {
            Some(connection) => Ok(connection),
            None => Connection::open(address).await,
        };
        let Ok(mut connection) = opened else {
            tally.borrow_mut().refused_connections += 1;
            continue;
        };
        let answer =
            timeout(PATIENCE, ask(&mut connection, &host(fastrand::usize(..TENANTS)))).await;
        let is_good = matches!(answer, Ok(Ok(200)));
        let tally = &mut *tally.borrow_mut();
        tally.requests = tally.requests + 1;
        tally.failed = tally.failed + u64::from(!is_good);
        kept = (is_good && keeps && !connection.is_closing).then_some(connection);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:22}times  requests  failed  refused  each, ms", "")?;
        self.0.iter().try_for_each(|Phase { name, times, tally, each_ms }| {
            let Tally { requests, failed, refused_connections: refused } = tally;
            writeln!(f, "{name:22}{times:5}  {requests:8}  {failed:6}  {refused:7}  {each_ms:.1}")
        })
    }
}
