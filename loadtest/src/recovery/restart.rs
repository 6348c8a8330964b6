//! What a restart, a cold tenant and a change cost with many tenants stored.

use std::cell::Cell;
use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use rustix::process::Signal;
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;
use tokio_rustls::TlsConnector;

use super::{Harness, WAIT_LIMIT, millis, post};
use crate::http::{Connection, dial};
use crate::proxy::host;
use crate::spread::Spread;
use crate::tls::Certificate;

const IMPORTED_AT_ONCE: usize = 2000;
const SAMPLES: usize = 100;
/// Tenants that are busy before each restart, and so are warmed after it.
const BUSY: usize = 200;
/// Long enough for the check of the store that follows a start.
const SETTLING: Duration = Duration::from_secs(5);
const FLOOD_TIME: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Restart {
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1000..))]
    tenants: u32,
    /// Give each a certificate, and connect by TLS
    #[arg(long)]
    certificates: bool,
    /// How many restarts
    #[arg(long, default_value_t = 10)]
    rounds: usize,
}

#[derive(Serialize)]
pub struct Report {
    tenants: u32,
    certificates: bool,
    import_seconds: f64,
    /// From starting `iris run`, after every process was killed, to the answer for a cold tenant.
    restart_ms: Spread,
    /// Of all its processes: at that answer, and their peaks after they have settled.
    resident_mib: Spread,
    peak_mib: f64,
    /// Each on a new connection.
    first_request_ms: Spread,
    second_request_ms: Spread,
    /// From sending the change to the answer for the new host.
    change_ms: Spread,
    /// Of one warm tenant: alone, beside a flood of writes, and beside one of cold tenants.
    warm_p99_ms: [f64; 3],
}

struct Bench {
    harness: Harness,
    tls: Option<TlsConnector>,
    tenants: usize,
    /// How many cold tenants have been asked for.
    cold: Cell<usize>,
}

impl Restart {
    pub async fn run(&self, iris: &Path) -> Result<Report> {
        let certificate = Certificate::new()?;
        let tenants = self.tenants as usize;
        let listener = if self.certificates { "protocol = 'https'" } else { "" };
        let harness = Harness::start(iris, "reload.bake = '0s'", listener).await?;
        let pem = self.certificates.then_some(&certificate.pem);
        let keys = |name: &str, host: String| {
            json!({ "name": name, "hosts": [host], "cert": pem }).to_string()
        };
        let began = Instant::now();
        for first in (0..tenants).step_by(IMPORTED_AT_ONCE) {
            let lines = (first..tenants.min(first + IMPORTED_AT_ONCE))
                .map(|n| keys(&format!("t{n}"), host(n)) + "\n");
            harness.router.command("POST", "/v1/tenants", &lines.collect::<String>()).await?;
        }
        let import_seconds = began.elapsed().as_secs_f64();
        harness.wait_until("all are stored", |state| state["tenants"] == tenants).await?;
        let tls = self.certificates.then(|| certificate.client("http/1.1")).transpose()?;
        let mut bench = Bench { harness, tls, tenants, cold: Cell::new(0) };

        for number in 0..BUSY {
            bench.time_request(&host(number)).await?;
        }
        // An orderly stop is sure to leave the list of busy tenants.
        bench.harness.router.end(Signal::TERM).await?;
        let mut restarts = Vec::new();
        let mut sizes = Vec::new();
        for _ in 0..self.rounds.max(1) {
            bench.harness.router.end(Signal::KILL).await?;
            let began = Instant::now();
            bench.harness.router.launch_again()?;
            while dial(bench.harness.router.address).await.is_err() {
                ensure!(began.elapsed() < WAIT_LIMIT, "it did not start again");
                sleep(Duration::from_millis(1)).await;
            }
            bench.time_request(&bench.next_cold()).await?;
            restarts.push(millis(began.elapsed()));
            sizes.push(bench.harness.router.process.resident_mib()?);
        }
        sleep(SETTLING.mul_f64((tenants as f64 / 1e6).clamp(0.1, 1.0))).await;
        let peak_mib = bench.harness.router.process.peak_resident_mib()?;

        let mut first = Vec::new();
        let mut second = Vec::new();
        let mut changes = Vec::new();
        for sample in 0..SAMPLES {
            let cold = bench.next_cold();
            first.push(bench.time_request(&cold).await?);
            second.push(bench.time_request(&cold).await?);
            let began = Instant::now();
            let moved = format!("moved{sample}.example.com");
            let name = format!("t{}", BUSY + sample);
            bench
                .harness
                .router
                .command("PUT", &format!("/v1/tenants/{name}"), &keys(&name, moved.clone()))
                .await?;
            bench.time_request(&moved).await?;
            changes.push(millis(began.elapsed()));
        }
        let write = async |n: usize| {
            let name = format!("flood{n}");
            bench
                .harness
                .router
                .command(
                    "PUT",
                    &format!("/v1/tenants/{name}"),
                    &keys(&name, format!("{name}.example.com")),
                )
                .await
        };
        let idle = async |_| {
            sleep(Duration::from_millis(10)).await;
            Ok(())
        };
        let warm_p99_ms = [
            bench.warm_p99(idle).await?,
            bench.warm_p99(write).await?,
            bench
                .warm_p99(async |_| bench.time_request(&bench.next_cold()).await.map(drop))
                .await?,
        ];
        let spread = |values: Vec<f64>| Spread::of(values.into_iter());
        Ok(Report {
            tenants: self.tenants,
            certificates: self.certificates,
            import_seconds,
            restart_ms: spread(restarts),
            resident_mib: spread(sizes),
            peak_mib,
            first_request_ms: spread(first),
            second_request_ms: spread(second),
            change_ms: spread(changes),
            warm_p99_ms,
        })
    }
}

impl Bench {
    /// Far apart in the store. In a small one they come round again.
    fn next_cold(&self) -> String {
        self.cold.update(|count| count + 1);
        let untouched = self.tenants - BUSY - SAMPLES;
        host(BUSY + SAMPLES + self.cold.get() * 7919 % untouched)
    }

    /// Connects and makes one request. Returns how long that took.
    async fn time_request(&self, host: &str) -> Result<f64> {
        let began = Instant::now();
        let stream = dial(self.harness.router.address).await?;
        let status = match &self.tls {
            Some(tls) => {
                post(
                    &mut Connection::new(tls.connect(host.to_owned().try_into()?, stream).await?),
                    host,
                )
                .await?
            }
            None => post(&mut Connection::new(stream), host).await?,
        };
        ensure!(status == 200, "{host} got {status}");
        Ok(millis(began.elapsed()))
    }

    /// While four clients each do `flood` without a pause, for a bounded time and count.
    async fn warm_p99(&self, flood: impl AsyncFn(usize) -> Result<()>) -> Result<f64> {
        let began = Instant::now();
        let count = Cell::new(0);
        let flooder = async || {
            while began.elapsed() < FLOOD_TIME && count.get() < 20_000 {
                flood(count.replace(count.get() + 1)).await?;
            }
            anyhow::Ok(())
        };
        let warm = async {
            let mut times = Vec::new();
            while times.is_empty() || (began.elapsed() < FLOOD_TIME && count.get() < 20_000) {
                times.push(self.time_request(&host(0)).await?);
                sleep(Duration::from_millis(1)).await;
            }
            times.sort_by(f64::total_cmp);
            Ok(times[times.len() * 99 / 100])
        };
        Ok(tokio::try_join!(warm, flooder(), flooder(), flooder(), flooder())?.0)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.certificates { "with" } else { "without" };
        let [alone, writes, cold] = self.warm_p99_ms;
        writeln!(
            f,
            "{} tenants {kind} certificates, imported in {:.1} s",
            self.tenants, self.import_seconds
        )?;
        writeln!(f, "restart to first answer, ms     {:.1}", self.restart_ms)?;
        writeln!(
            f,
            "resident then, MiB              {:.1}; peak {:.1}",
            self.resident_mib, self.peak_mib
        )?;
        writeln!(f, "a tenant's first request, ms    {}", self.first_request_ms)?;
        writeln!(f, "its second, ms                  {}", self.second_request_ms)?;
        writeln!(f, "a change by API, until live, ms {:.1}", self.change_ms)?;
        writeln!(
            f,
            "a warm tenant's p99, ms         {alone:.2} alone, {writes:.2} beside writes, {cold:.2} beside cold tenants"
        )
    }
}
