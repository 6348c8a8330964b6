//! Whether acknowledged changes outlast kills, a full disk and flipped bits.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Rig;
use crate::http::{Connection, field};

const TENANTS: usize = 300;
const SETTINGS: &str = "reload = { bake = '0s', generations = 20 }\nlog.format = 'json'";

#[derive(Args)]
pub struct Durability {
    /// Of the serving process during writes, and as many of all processes at once
    #[arg(long, default_value_t = 200)]
    kills: usize,
    /// Rounds of flipping bits in the store, half of them under a running router
    #[arg(long, default_value_t = 100)]
    flips: usize,
    /// Mount a small tmpfs as state_dir and fill it. This needs the right to mount: run the drill under `unshare -Urm`
    #[arg(long)]
    full_disk: bool,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Serialize)]
pub struct Report(Vec<Findings>);

#[derive(Default, Serialize)]
struct Findings {
    fault: &'static str,
    rounds: usize,
    acknowledged: usize,
    rebuilds: usize,
    /// Tenants that were gone or out of date, and that the router named or counted as such.
    lost_and_reported: usize,
    lost_silently: usize,
    /// Requests that reached a worker as another tenant's.
    wrongly_served: usize,
}

/// Each write gives a tenant a new host, so that its version shows in what is served.
struct Trial {
    rig: Rig,
    rng: RefCell<fastrand::Rng>,
    /// By tenant, the newest version that was acknowledged, and later ones that got no answer.
    versions: RefCell<BTreeMap<usize, Vec<usize>>>,
    next: Cell<usize>,
    findings: RefCell<Findings>,
}

impl Durability {
    pub async fn run(&self, iris: &Path) -> Result<Report> {
        let mut report = Report(vec![self.kill_serving(iris).await?]);
        let mut trial = Trial::start(iris, SETTINGS, self.seed).await?;
        for _ in 0..self.kills {
            let moment = Duration::from_micros(trial.rng.borrow_mut().u64(..150_000));
            let writer = async |lane| while trial.write(lane).await == Some(true) {};
            let killer = async {
                sleep(moment).await;
                trial.rig.router.process.signal(Signal::KILL);
            };
            tokio::join!(writer(0), writer(1), writer(2), killer);
            trial.restart().await?;
            trial.audit().await?;
        }
        report.0.push(Findings { fault: "kill all", rounds: self.kills, ..trial.findings.take() });

        for round in 0..self.flips {
            for _ in 0..if round == 0 { TENANTS } else { 3 } {
                ensure!(
                    trial.write(round % 3).await == Some(true),
                    "a write failed after a rebuild"
                );
            }
            trial.flip(round % 2 == 0).await?;
        }
        report.0.push(Findings {
            fault: "flipped bits",
            rounds: self.flips,
            ..trial.findings.take()
        });

        if self.full_disk {
            let filled = trial.fill_disk().await;
            trial.rig.router.end(Signal::KILL).await?;
            mount("umount", &["--lazy"], &trial.rig.router.state_dir())?;
            report.0.push(Findings {
                fault: "full disk",
                rounds: filled?,
                ..trial.findings.take()
            });
        }
        let is_clean = |found: &Findings| found.lost_silently + found.wrongly_served == 0;
        ensure!(report.0.iter().all(is_clean), "the store broke its promise:\n{report}");
        Ok(report)
    }

    /// With the default bake, so that every kill comes while changes have not baked.
    async fn kill_serving(&self, iris: &Path) -> Result<Findings> {
        let trial = Trial::start(iris, "", self.seed).await?;
        let mut serving = trial.serving_after(None).await?;
        for _ in 0..self.kills {
            let moment = Duration::from_micros(trial.rng.borrow_mut().u64(..150_000));
            let is_killed = Cell::new(false);
            let writer = async |lane| {
                while !is_killed.get() {
                    trial.write(lane).await;
                }
            };
            let killer = async {
                sleep(moment).await;
                is_killed.set(true);
                kill_process(serving, Signal::KILL)
            };
            tokio::join!(writer(0), writer(1), writer(2), killer).3?;
            serving = trial.serving_after(Some(serving)).await?;
            trial.audit().await?;
        }
        Ok(Findings { fault: "kill serving", rounds: self.kills, ..trial.findings.take() })
    }
}

fn host(tenant: usize, version: usize) -> String {
    format!("v{version}.t{tenant}.test")
}

fn mount(program: &str, arguments: &[&str], folder: &Path) -> Result<()> {
    let status = std::process::Command::new(program).args(arguments).arg(folder).status()?;
    status.success().then_some(()).context("cannot mount; run the drill under `unshare -Urm`")
}

impl Trial {
    async fn start(iris: &Path, settings: &str, seed: u64) -> Result<Self> {
        Ok(Self {
            rig: Rig::start(iris, settings, "").await?,
            rng: fastrand::Rng::with_seed(seed).into(),
            versions: Default::default(),
            next: 0.into(),
            findings: Default::default(),
        })
    }

    async fn serving_after(&self, dead: Option<Pid>) -> Result<Pid> {
        let pid = |state: &Value| {
            Pid::from_raw(state["pid"].as_i64()? as i32).filter(|&pid| Some(pid) != dead)
        };
        let state = self.rig.until("another process serves", |state| pid(state).is_some()).await?;
        pid(&state).context("no pid")
    }

    /// Whether it was acknowledged, or `None` without an answer. Writers of different lanes share no tenant.
    async fn write(&self, lane: usize) -> Option<bool> {
        let tenant = self.rng.borrow_mut().usize(..TENANTS / 3) * 3 + lane;
        let version = self.next.replace(self.next.get() + 1) + 1;
        self.versions.borrow_mut().entry(tenant).or_insert(vec![0]).push(version);
        let keys = json!({ "hosts": [host(tenant, version)] }).to_string();
        let (status, _) = self
            .rig
            .router
            .call_admin("PUT", &format!("/v1/tenants/t{tenant}"), &keys)
            .await
            .ok()?;
        if status < 300 {
            self.versions.borrow_mut().insert(tenant, vec![version]);
            self.findings.borrow_mut().acknowledged += 1;
        }
        Some(status < 300)
    }

    async fn restart(&mut self) -> Result<()> {
        self.rig.router.end(Signal::KILL).await?;
        self.rig.router.launch_again()?;
        self.rig.until("it serves again", |state| state["pid"].is_u64()).await.map(drop)
    }

    /// The version of a tenant that is served, of those that may be. Zero stands for none.
    async fn served(
        &self,
        client: &mut Connection,
        tenant: usize,
        versions: &[usize],
    ) -> Result<Option<usize>> {
        for &version in versions.iter().filter(|&&version| version > 0) {
            let request = format!("GET /head HTTP/1.1\r\nHost: {}\r\n\r\n", host(tenant, version));
            if let (200, head) = client.fetch(request.as_bytes()).await? {
                let is_wrong =
                    field(str::from_utf8(&head)?, "x-iris-tenant") != Some(&format!("t{tenant}"));
                self.findings.borrow_mut().wrongly_served += usize::from(is_wrong);
                return Ok(Some(version));
            }
        }
        Ok(versions.contains(&0).then_some(0))
    }

    /// Asks for every tenant. What it finds is what later audits expect.
    async fn audit(&self) -> Result<()> {
        let expected = self.versions.take();
        let mut client = Connection::open(self.rig.router.address).await?;
        let rebuilt = self.rig.router.admin("/v1/config").await?["rebuilt"].take();
        let mut unnamed = rebuilt["lost"].as_u64().unwrap_or(0) as usize
            - rebuilt["lost_names"].as_array().map_or(0, Vec::len);
        for (tenant, versions) in expected {
            let served = self.served(&mut client, tenant, &versions).await?;
            let names = |list: &str| {
                rebuilt[list]
                    .as_array()
                    .is_some_and(|names| names.contains(&json!(format!("t{tenant}"))))
            };
            if served.is_none() {
                let is_named = names("recovered_names") || names("lost_names");
                let is_told =
                    is_named || unnamed.checked_sub(1).inspect(|&left| unnamed = left).is_some();
                if !is_told {
                    eprintln!(
                        "t{tenant} has none of the versions {versions:?}; the last rebuild: {rebuilt}"
                    );
                }
                let findings = &mut *self.findings.borrow_mut();
                *if is_told {
                    &mut findings.lost_and_reported
                } else {
                    &mut findings.lost_silently
                } += 1;
            }
            self.versions.borrow_mut().insert(tenant, vec![served.unwrap_or(0)]);
        }
        Ok(())
    }

    async fn flip(&mut self, while_running: bool) -> Result<()> {
        use std::os::unix::fs::FileExt as _;
        // A fresh process has nothing cached that could hide the damage.
        match while_running {
            true => self.restart().await?,
            false => self.rig.router.end(Signal::TERM).await?,
        }
        let path = self.rig.router.state_dir().join("store.redb");
        let bytes = fs::read(&path)?;
        let file = fs::File::options().write(true).open(&path)?;
        let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
        for _ in 0..3 {
            let rng = &mut *self.rng.borrow_mut();
            let at = used[rng.usize(..used.len())];
            // A page begins with its structure.
            let at = if rng.bool() { at } else { at / 4096 * 4096 + rng.usize(..96) };
            file.write_all_at(&[bytes[at] ^ 1 << rng.u8(..8)], at as u64)?;
        }
        if !while_running {
            self.restart().await?;
        }

        // Until it is mended a tenant may be refused, but none may be served as another.
        let mut client = Connection::open(self.rig.router.address).await?;
        let expected = self.versions.borrow().clone();
        for (tenant, versions) in expected {
            self.served(&mut client, tenant, &versions).await?;
        }

        // An ordered rebuild ends the round whether or not the router has come upon the damage itself.
        let found = self.rig.until("no rebuild is due", |state| state["damage"].is_null()).await?;
        if found["rebuilt"].is_null() {
            self.rig.router.call_admin("POST", "/v1/config/rebuild", "").await?;
        }
        let mended = self.rig.until("it is rebuilt", |state| state["rebuilt"].is_object()).await?;
        self.findings.borrow_mut().rebuilds += usize::from(mended["rebuilt"]["damage"].is_string());
        self.audit().await
    }

    /// Returns how many writes were refused.
    async fn fill_disk(&mut self) -> Result<usize> {
        let state = self.rig.router.state_dir();
        self.rig.router.end(Signal::TERM).await?;
        mount("mount", &["-t", "tmpfs", "-o", "size=2m", "tmpfs"], &state)?;
        self.versions.take();
        self.restart().await?;
        let mut refused = 0;
        for round in 0..TENANTS * 2 {
            if round == TENANTS / 3 {
                ensure!(
                    fs::write(state.join("filler"), vec![1; 2 << 20]).is_err(),
                    "the disk did not fill"
                );
            }
            refused += usize::from(!self.write(round % 3).await.context("a write got no answer")?);
        }
        self.audit().await?;
        self.restart().await?;
        self.audit().await?;
        fs::remove_file(state.join("filler"))?;
        ensure!(
            refused > 0 && self.write(0).await == Some(true),
            "writes did not stop and resume with the room"
        );
        self.audit().await.map(|()| refused)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:14}faults  acknowledged  rebuilds  lost, reported  lost silently  wrongly served",
            ""
        )?;
        self.0.iter().try_for_each(|found| {
            let Findings { fault, rounds, acknowledged, rebuilds, lost_and_reported: told, lost_silently: silent, wrongly_served: wrong } = found;
            writeln!(f, "{fault:14}{rounds:6}  {acknowledged:12}  {rebuilds:8}  {told:14}  {silent:13}  {wrong:14}")
        })
    }
}
