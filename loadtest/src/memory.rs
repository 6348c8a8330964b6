//! The router's memory under the two loads that tempt a proxy to buffer.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use serde::Serialize;
use tokio::io::AsyncWriteExt as _;
use tokio::time::{sleep, timeout};

use crate::backend::{self, receive_digest, send_noise};
use crate::http::{Connection, dial};
use crate::proxy::{Program, Proxy, host, iris_config};

const STUCK: Duration = Duration::from_secs(600);

/// Long enough for the router to have read what was sent, or to have tidied up.
const SETTLE: Duration = Duration::from_secs(3);
const PROBE_REQUESTS: usize = 1000;

async fn start(iris: &Path, more: &str) -> Result<Proxy> {
    let layers = [vec![backend::start().await?]];
    let keys = format!("seed = 'memory'\n{more}");
    Program::Iris(iris).start(|listen| iris_config(listen, 2, &layers, &keys)).await
}

#[derive(Args)]
pub struct BigBody {
    /// The size of each body, in millions of bytes
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    megabytes: u64,
}

#[derive(Serialize)]
pub struct BigBodyReport {
    megabytes: u64,
    upload_seconds: f64,
    download_seconds: f64,
    peak_mib: f64,
}

impl BigBody {
    /// Fails unless both bodies arrive intact.
    pub async fn run(&self, iris: &Path) -> Result<BigBodyReport> {
        timeout(STUCK, self.transfer(&start(iris, "").await?)).await?
    }

    async fn transfer(&self, router: &Proxy) -> Result<BigBodyReport> {
        let size = self.megabytes * 1_000_000;
        let host = host(0);
        let mut client = Connection::open(router.address).await?;
        let started = Instant::now();
        let head =
            format!("PUT /digest HTTP/1.1\r\nHost: {host}\r\nContent-Length: {size}\r\n\r\n");
        client.stream.write_all(head.as_bytes()).await?;
        let sent = send_noise(&mut client.stream, size).await?;
        let mut received = Vec::new();
        let length = client.head().await?.content_length;
        client.body(length, |bytes| received.extend_from_slice(bytes)).await?;
        ensure!(received == format!("{sent:016x}").as_bytes(), "the upload was damaged");
        let upload_seconds = started.elapsed().as_secs_f64();

        let head = format!("GET /noise/{size} HTTP/1.1\r\nHost: {host}\r\n\r\n");
        client.stream.write_all(head.as_bytes()).await?;
        let length = client.head().await?.content_length;
        ensure!(receive_digest(&mut client, length).await? == sent, "the download was damaged");
        Ok(BigBodyReport {
            megabytes: self.megabytes,
            upload_seconds,
            download_seconds: started.elapsed().as_secs_f64() - upload_seconds,
            peak_mib: router.process.peak_resident_mib()?,
        })
    }
}

impl fmt::Display for BigBodyReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { megabytes, upload_seconds: up, download_seconds: down, peak_mib } = self;
        writeln!(f, "{megabytes} MB passed intact: up in {up:.1} s, down in {down:.1} s")?;
        writeln!(f, "the router's peak resident memory: {peak_mib:.1} MiB")
    }
}

#[derive(Args)]
pub struct Stalled {
    /// Connections to open. A quarter each: silent, in a head, in a body, idle after a request
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=25_000))]
    connections: u32,
}

#[derive(Serialize)]
pub struct StalledReport {
    opened: u32,
    /// Those that the router had not closed to make room.
    still_open: usize,
    other_requests: usize,
    slowest_ms: f64,
    before_mib: f64,
    during_mib: f64,
    after_mib: f64,
}

impl Stalled {
    /// Fails unless another tenant's requests, each on a new connection, are all served.
    pub async fn run(&self, iris: &Path) -> Result<StalledReport> {
        // Timeouts would end the stall early, and the limits would turn some connections away.
        let room = self.connections + 100;
        let keys = format!(
            "timeouts = {{ head = '1h', body = '1h', idle = '1h' }}\n\
             limits = {{ connections = {room}, connections_per_tenant = {room} }}"
        );
        timeout(STUCK, self.stall(&start(iris, &keys).await?)).await?
    }

    async fn stall(&self, router: &Proxy) -> Result<StalledReport> {
        serve_others(router).await?;
        let before_mib = router.process.resident_mib()?;
        let head = format!("POST / HTTP/1.1\r\nHost: {}\r\n", host(0));
        let mut stalled = Vec::new();
        for number in 0..self.connections {
            let mut client =
                Connection::new(dial(router.address).await.context("cannot open so many")?);
            match number % 4 {
                0 => {}
                1 => client.stream.write_all(head.as_bytes()).await?,
                2 => {
                    client
                        .stream
                        .write_all(format!("{head}Content-Length: 9\r\n\r\nx").as_bytes())
                        .await?
                }
                _ => ensure!(client.exchange(format!("{head}\r\n").as_bytes()).await? == 200),
            }
            stalled.push(client.stream);
        }
        sleep(SETTLE).await;

        let slowest = serve_others(router).await?;
        let during_mib = router.process.resident_mib()?;
        let is_open = |stream: &tokio::net::TcpStream| {
            stream
                .try_read(&mut [0])
                .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
        };
        let still_open = stalled.into_iter().filter(is_open).count();
        sleep(SETTLE).await;
        Ok(StalledReport {
            opened: self.connections,
            still_open,
            other_requests: PROBE_REQUESTS,
            slowest_ms: slowest.as_secs_f64() * 1e3,
            before_mib,
            during_mib,
            after_mib: router.process.resident_mib()?,
        })
    }
}

/// Returns the longest time that one took.
async fn serve_others(router: &Proxy) -> Result<Duration> {
    let request = format!("GET / HTTP/1.1\r\nHost: {}\r\n\r\n", host(1));
    let mut slowest = Duration::ZERO;
    for _ in 0..PROBE_REQUESTS {
        let started = Instant::now();
        let status = Connection::open(router.address).await?.exchange(request.as_bytes()).await?;
        ensure!(status == 200, "another tenant's request got {status}");
        slowest = slowest.max(started.elapsed());
    }
    Ok(slowest)
}

impl fmt::Display for StalledReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            opened,
            still_open,
            other_requests,
            slowest_ms,
            before_mib,
            during_mib,
            after_mib,
        } = self;
        writeln!(f, "{still_open} of {opened} stalled connections stayed open")?;
        writeln!(
            f,
            "{other_requests} requests of another tenant were served, the slowest in {slowest_ms:.1} ms"
        )?;
        writeln!(
            f,
            "resident MiB: {before_mib:.1} before, {during_mib:.1} during, {after_mib:.1} after"
        )
    }
}
