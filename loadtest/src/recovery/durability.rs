//! Whether acknowledged changes outlast kills, a full disk and flipped bits.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::os::unix::fs::FileExt as _;
use std::path::Path;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Harness;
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
    /// Tenants that were gone, and that the router named or counted as such.
    lost_and_reported: usize,
    /// Those that were gone without that, or were back at an earlier version.
    lost_silently: usize,
    /// Requests that reached a worker as another tenant's.
    wrongly_served: usize,
}

/// Each write gives a tenant a new host, so that its version shows in what is served.
struct Drill {
    harness: Harness,
    rng: RefCell<fastrand::Rng>,
    /// By tenant, the newest version that was acknowledged, and later ones that got no answer.
    versions: RefCell<BTreeMap<usize, Vec<usize>>>,
    next: Cell<usize>,
    findings: RefCell<Findings>,
}

impl Durability {
    pub async fn run(&self, iris: &Path) -> Result<Report> {
        let mut report = Report(vec![self.kill_serving(iris).await?]);
        let mut drill = Drill::start(iris, SETTINGS, self.seed).await?;
        for _ in 0..self.kills {
            let moment = Duration::from_micros(drill.rng.borrow_mut().u64(..150_000));
            let writer = async |partition| while drill.write(partition).await == Some(true) {};
            let killer = async {
                sleep(moment).await;
                drill.harness.router.process.signal(Signal::KILL);
            };
            tokio::join!(writer(0), writer(1), writer(2), killer);
            drill.restart().await?;
            drill.audit().await?;
        }
        report.0.push(Findings { fault: "kill all", rounds: self.kills, ..drill.findings.take() });

        for round in 0..self.flips {
            for _ in 0..if round == 0 { TENANTS } else { 3 } {
                let is_written = drill.write(round % 3).await == Some(true);
                ensure!(is_written, "a write failed after the rebuild of round {round}");
            }
            drill.flip(round % 2 == 0).await?;
        }
        report.0.push(Findings {
            fault: "flipped bits",
            rounds: self.flips,
            ..drill.findings.take()
        });

        if self.full_disk {
            let filled = drill.fill_disk().await;
            drill.harness.router.end(Signal::KILL).await?;
            mount("umount", &["--lazy"], &drill.harness.router.state_dir())?;
            report.0.push(Findings {
                fault: "full disk",
                rounds: filled?,
                ..drill.findings.take()
            });
        }
        let is_clean = |found: &Findings| found.lost_silently + found.wrongly_served == 0;
        ensure!(report.0.iter().all(is_clean), "the store broke its promise:\n{report}");
        Ok(report)
    }

    /// With the default bake, so that every kill comes while changes have not baked.
    async fn kill_serving(&self, iris: &Path) -> Result<Findings> {
        let drill = Drill::start(iris, "", self.seed).await?;
        let mut serving = drill.serving_after(None).await?;
        for _ in 0..self.kills {
            let moment = Duration::from_micros(drill.rng.borrow_mut().u64(..150_000));
            let is_killed = Cell::new(false);
            let writer = async |partition| {
                while !is_killed.get() {
                    drill.write(partition).await;
                }
            };
            let killer = async {
                sleep(moment).await;
                is_killed.set(true);
                kill_process(serving, Signal::KILL)
            };
            tokio::join!(writer(0), writer(1), writer(2), killer).3?;
            serving = drill.serving_after(Some(serving)).await?;
            drill.audit().await?;
        }
        Ok(Findings { fault: "kill serving", rounds: self.kills, ..drill.findings.take() })
    }
}

fn host(tenant: usize, version: usize) -> String {
    format!("v{version}.t{tenant}.test")
}

fn mount(program: &str, arguments: &[&str], folder: &Path) -> Result<()> {
    let status = std::process::Command::new(program).args(arguments).arg(folder).status()?;
    status.success().then_some(()).context("cannot mount; run the drill under `unshare -Urm`")
}

impl Drill {
    async fn start(iris: &Path, settings: &str, seed: u64) -> Result<Self> {
        Ok(Self {
            harness: Harness::start(iris, settings, "").await?,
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
        let state =
            self.harness.wait_until("another process serves", |state| pid(state).is_some()).await?;
        pid(&state).context("no pid")
    }

    /// Whether it was acknowledged, or `None` without an answer. Writers of different partitions share no tenant.
    async fn write(&self, partition: usize) -> Option<bool> {
        let tenant = self.rng.borrow_mut().usize(..TENANTS / 3) * 3 + partition;
        let version = self.next.replace(self.next.get() + 1) + 1;
        self.versions.borrow_mut().entry(tenant).or_insert(vec![0]).push(version);
        let keys = json!({ "hosts": [host(tenant, version)] }).to_string();
        let (status, _) = self
            .harness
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
        self.harness.router.end(Signal::KILL).await?;
        self.harness.router.launch_again()?;
        self.harness.wait_until("it serves again", |state| state["pid"].is_u64()).await.map(drop)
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
        let mut client = Connection::open(self.harness.router.address).await?;
        let rebuilt = self.harness.router.admin("/v1/config").await?["rebuilt"].take();
        ensure!(rebuilt.is_null() || rebuilt["recovered"] == 0, "a rebuild guessed: {rebuilt}");
        let lost_names = rebuilt["lost_names"].as_array().cloned().unwrap_or_default();
        let mut unnamed = rebuilt["lost"].as_u64().unwrap_or(0) as usize - lost_names.len();

        for (tenant, versions) in expected {
            let served = self.served(&mut client, tenant, &versions).await?;
            if served.is_none() {
                let name = format!("t{tenant}");
                let is_named = lost_names.contains(&json!(name));
                let is_counted = !is_named && unnamed > 0;
                unnamed -= usize::from(is_counted);
                // A tenant that is still listed has gone back to an earlier version.
                let is_gone = !self.is_listed(&name).await?;

                let findings = &mut *self.findings.borrow_mut();
                if is_gone && (is_named || is_counted) && rebuilt["incomplete"] == true {
                    findings.lost_and_reported += 1;
                } else {
                    eprintln!("{name} has none of the versions {versions:?}; rebuild: {rebuilt}");
                    findings.lost_silently += 1;
                }
            }
            self.versions.borrow_mut().insert(tenant, vec![served.unwrap_or(0)]);
        }
        Ok(())
    }

    async fn is_listed(&self, name: &str) -> Result<bool> {
        let path = format!("/v1/tenants?listed=true&limit=1&prefix={name}");
        Ok(self.harness.router.admin(&path).await?["tenants"][0]["name"] == name)
    }

    async fn flip(&mut self, while_running: bool) -> Result<()> {
        // A fresh process has nothing cached that could hide the damage.
        match while_running {
            true => self.restart().await?,
            false => self.harness.router.end(Signal::TERM).await?,
        }
        let path = self.harness.router.state_dir().join("store.redb");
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

        // Until the rebuild a tenant may be refused, but none may be served as another.
        let mut client = Connection::open(self.harness.router.address).await?;
        let expected = self.versions.borrow().clone();
        for (tenant, versions) in expected {
            self.served(&mut client, tenant, &versions).await?;
        }

        // A rebuild by command ends the round whether or not the router has come upon the damage itself.
        let found =
            self.harness.wait_until("no rebuild is due", |state| state["damage"].is_null()).await?;
        if found["rebuilt"].is_null() {
            self.harness.router.call_admin("POST", "/v1/config/rebuild", "").await?;
        }
        let state =
            self.harness.wait_until("it is rebuilt", |state| state["rebuilt"].is_object()).await?;
        self.findings.borrow_mut().rebuilds += usize::from(state["rebuilt"]["damage"].is_string());

        // Lost settings come back from the file just after the rebuild, and writes need them.
        self.harness.router.call_admin("POST", "/v1/config/reload", "").await?;
        self.audit().await
    }

    /// Returns how many writes were refused.
    async fn fill_disk(&mut self) -> Result<usize> {
        let state = self.harness.router.state_dir();
        self.harness.router.end(Signal::TERM).await?;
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
            let Findings { fault, rounds, acknowledged, rebuilds, lost_and_reported: reported, lost_silently: silent, wrongly_served: wrong } = found;
            writeln!(f, "{fault:14}{rounds:6}  {acknowledged:12}  {rebuilds:8}  {reported:14}  {silent:13}  {wrong:14}")
        })
    }
}
