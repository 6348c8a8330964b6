//! `iris-loadtest soak`: memory and descriptors while tenants, workers and connections come and go.

use std::cell::Cell;
use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout};

use crate::backend;
use crate::http::Connection;
use crate::proxy::{Program, Proxy, host, iris_config};
use crate::spread::Spread;

/// Tenants in the config file, and those that have come by API and not yet gone.
const PERMANENT_TENANTS: usize = 1000;
const TEMPORARY_TENANTS: usize = 200;
const TENANT_CHANGE: Duration = Duration::from_millis(50);

/// In one layer of four, the oldest worker makes way for one with a new id.
const LAYER_SIZE: usize = 8;
const WORKER_CHANGE: Duration = Duration::from_secs(1);

const REQUESTS_PER_CONNECTION: usize = 50;
const PAUSE: Duration = Duration::from_millis(1);
const STUCK: Duration = Duration::from_secs(10);
const SAMPLES: u32 = 20;

#[derive(Args)]
pub struct SoakArgs {
    /// How long it lasts
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..=86_400))]
    seconds: u32,
}

#[derive(Serialize)]
pub struct SoakReport {
    samples: Vec<SoakSample>,
    /// The median of the last quarter less that of the second. The first is for caches to fill.
    growth_mib: f64,
    growth_descriptors: f64,
}

#[derive(Serialize)]
struct SoakSample {
    seconds: f64,
    requests: usize,
    tenants_added: usize,
    workers_replaced: usize,
    resident_mib: f64,
    descriptors: usize,
}

struct SoakRun {
    router: Proxy,
    workers: Vec<SocketAddr>,
    requests: Cell<usize>,
    tenants_added: Cell<usize>,
    workers_replaced: Cell<usize>,
}

impl SoakArgs {
    /// Fails if any request or change does.
    pub async fn run(&self, iris: &Path) -> Result<SoakReport> {
        let mut workers = Vec::new();
        for _ in 0..5 * LAYER_SIZE {
            workers.push(backend::start().await?);
        }
        let router = Program::Iris(iris).start(|listen| config(listen, &workers, 0)).await?;
        let run = SoakRun {
            router,
            workers,
            requests: Cell::new(0),
            tenants_added: Cell::new(0),
            workers_replaced: Cell::new(0),
        };

        let client = || run.send_requests();
        let churn = async {
            tokio::try_join!(
                run.change_tenants(),
                run.change_workers(),
                client(),
                client(),
                client()
            )
        };
        let samples = tokio::select! {
            samples = run.sample(Duration::from_secs(self.seconds.into())) => samples?,
            Err(error) = churn => return Err(error),
        };

        let growth = |of: fn(&SoakSample) -> f64| {
            let quarters = samples.chunks(samples.len() / 4);
            let medians: Vec<_> =
                quarters.map(|part| Spread::of(part.iter().map(of)).median).collect();
            medians[3] - medians[1]
        };
        let growth_mib = growth(|sample| sample.resident_mib);
        let growth_descriptors = growth(|sample| sample.descriptors as f64);
        Ok(SoakReport { samples, growth_mib, growth_descriptors })
    }
}

impl SoakRun {
    async fn sample(&self, span: Duration) -> Result<Vec<SoakSample>> {
        let start = Instant::now();
        let mut samples = Vec::new();
        let permanent = self.router.process.family().len();
        for number in 1..=SAMPLES {
            sleep_until(start + span * number / SAMPLES).await;
            // The process that tries out each new config comes and goes. One that stays is counted.
            let due = Instant::now();
            while self.router.process.family().len() > permanent && due.elapsed() < STUCK {
                sleep(PAUSE).await;
            }
            samples.push(SoakSample {
                seconds: start.elapsed().as_secs_f64(),
                requests: self.requests.get(),
                tenants_added: self.tenants_added.get(),
                workers_replaced: self.workers_replaced.get(),
                resident_mib: self.router.process.resident_mib()?,
                descriptors: self.router.process.descriptors().len(),
            });
        }
        Ok(samples)
    }

    async fn change_tenants(&self) -> Result<()> {
        let mut ticks = interval(TENANT_CHANGE);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let path = |number| format!("/v1/tenants/passing-{number}");
        loop {
            ticks.tick().await;
            let number = self.tenants_added.get();
            let tenant = json!({ "hosts": [host(PERMANENT_TENANTS + number)] });
            self.router.command("PUT", &path(number), &tenant.to_string()).await?;
            self.tenants_added.set(number + 1);
            if let Some(oldest) = number.checked_sub(TEMPORARY_TENANTS) {
                self.router.command("DELETE", &path(oldest), "").await?;
            }
        }
    }

    async fn change_workers(&self) -> Result<()> {
        loop {
            sleep(WORKER_CHANGE).await;
            let replaced = self.workers_replaced.get() + 1;
            self.router.rewrite_config(&config(self.router.address, &self.workers, replaced))?;
            self.router.command("POST", "/v1/config/reload", "").await?;
            self.workers_replaced.set(replaced);
        }
    }

    async fn send_requests(&self) -> Result<()> {
        loop {
            let mut client = Connection::open(self.router.address).await?;
            for _ in 0..REQUESTS_PER_CONNECTION {
                let host = host(self.some_tenant());
                let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
                let answer = timeout(STUCK, client.fetch(request.as_bytes())).await;
                let (status, body) = answer.context("a request got no answer")??;
                ensure!(
                    status == 200 && body == host.as_bytes(),
                    "{host} got {}",
                    client.last_head
                );
                self.requests.update(|count| count + 1);
                sleep(PAUSE).await;
            }
        }
    }

    /// Of the temporary ones, only those that are far from being deleted.
    fn some_tenant(&self) -> usize {
        let added = self.tenants_added.get();
        let temporary = fastrand::choice(added.saturating_sub(TEMPORARY_TENANTS / 2)..added);
        match temporary.filter(|_| fastrand::bool()) {
            Some(number) => PERMANENT_TENANTS + number,
            None => fastrand::usize(..PERMANENT_TENANTS),
        }
    }
}

fn config(listen: SocketAddr, workers: &[SocketAddr], replaced: usize) -> String {
    let (permanent, temporary) = workers.split_at(3 * LAYER_SIZE);
    let entry = |n| format!("{{ id = 'p{n}', address = '{}' }}", temporary[n % temporary.len()]);
    let entries: Vec<_> = (replaced..replaced + LAYER_SIZE).map(entry).collect();
    let keys = format!(
        "seed = 'soak'\npools.web.worker_capacity = 16\npools.web.layers.passing = [{}]",
        entries.join(", ")
    );
    let layers: Vec<_> = permanent.chunks(LAYER_SIZE).map(<[_]>::to_vec).collect();
    iris_config(listen, PERMANENT_TENANTS, &layers, &keys)
}

impl fmt::Display for SoakReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seconds   requests  tenants added  workers replaced     MiB  descriptors")?;
        for sample in &self.samples {
            let SoakSample { seconds, requests, tenants_added, workers_replaced, .. } = sample;
            write!(f, "{seconds:7.0}{requests:11}{tenants_added:15}{workers_replaced:18}")?;
            writeln!(f, "{:8.1}{:13}", sample.resident_mib, sample.descriptors)?;
        }
        let Self { growth_mib: mib, growth_descriptors: descriptors, .. } = self;
        writeln!(
            f,
            "\nfrom the second quarter to the last: {mib:+.1} MiB, {descriptors:+} descriptors"
        )
    }
}
