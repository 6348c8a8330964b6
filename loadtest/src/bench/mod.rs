//! `iris-loadtest bench`: each proxy's CPU time per HTTP/1.1 keep-alive request.

mod configs;

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};

use crate::backend;
use crate::http::Connection;
use crate::process::{pin_to, usable_cores};
use crate::proxy::{Program, Proxy, host, iris_config};
use crate::spread::Spread;

const TENANTS: usize = 1000;
const LAYERS: usize = 4;
const LAYER_SIZE: usize = 8;

/// Unmeasured load at the start of each round, which reopens connections to workers.
const WARM_UP: Duration = Duration::from_millis(200);
const STUCK: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Bench {
    /// Rounds, in each of which every proxy has a turn
    #[arg(long, default_value_t = 31, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rounds: u16,
    /// The length of a turn. Short ones keep a round within one mood of a noisy machine
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(10..=60_000))]
    millis: u64,
    /// Client connections, each with one request at a time
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=1000))]
    connections: u16,
    /// Hold every proxy to this many requests a second [default: as many as it and the load can do]
    #[arg(long, value_parser = clap::value_parser!(u32).range(100..))]
    rate: Option<u32>,
}

#[derive(Serialize)]
pub struct Report {
    proxies: Vec<Row>,
    /// Round by round, against the peer with the lower median.
    iris_to_better_peer: Spread,
}

#[derive(Serialize)]
struct Row {
    name: String,
    cpu_us_per_request: Spread,
    requests_per_second: Spread,
}

struct Turn {
    cpu_us_per_request: f64,
    requests_per_second: f64,
}

impl Bench {
    pub async fn run(&self, iris: &Path) -> Result<Report> {
        let [proxy_core, load_core, ..] = usable_cores()?[..] else {
            bail!("this needs two cores: one for the proxy, one for the load");
        };
        let mut layers = vec![Vec::new(); LAYERS];
        for worker in 0..LAYERS * LAYER_SIZE {
            layers[worker / LAYER_SIZE].push(backend::start().await?);
        }
        let workers = layers.concat();
        let keys = format!(
            "seed = 'bench'\nthreads = 1\npools.web.worker_capacity = {}",
            self.connections
        );

        pin_to(proxy_core)?;
        let programs = [Program::Iris(iris), Program::Nginx, Program::Haproxy];
        let proxies = [
            programs[0].start(|listen| iris_config(listen, TENANTS, &layers, &keys)).await?,
            programs[1].start(|listen| configs::nginx(listen, &workers)).await?,
            programs[2].start(|listen| configs::haproxy(listen, &workers)).await?,
        ];
        pin_to(load_core)?;

        let mut turns: [Vec<Turn>; 3] = Default::default();
        for round in 0..usize::from(self.rounds) {
            // Each round starts with another proxy, so that drift in the machine favours none.
            for proxy in (0..proxies.len()).map(|n| (n + round) % proxies.len()) {
                turns[proxy].push(self.turn(&proxies[proxy]).await?);
            }
        }

        let row = |(program, turns): (&Program<'_>, &Vec<Turn>)| {
            Ok(Row {
                name: program.version()?,
                cpu_us_per_request: Spread::of(turns.iter().map(|turn| turn.cpu_us_per_request)),
                requests_per_second: Spread::of(turns.iter().map(|turn| turn.requests_per_second)),
            })
        };
        let rows = programs.iter().zip(&turns).map(row).collect::<Result<Vec<_>>>()?;
        let better = if rows[1].cpu_us_per_request.median <= rows[2].cpu_us_per_request.median {
            1
        } else {
            2
        };
        let ratios = (turns[0].iter().zip(&turns[better]))
            .map(|(iris, peer)| iris.cpu_us_per_request / peer.cpu_us_per_request);
        Ok(Report { proxies: rows, iris_to_better_peer: Spread::of(ratios) })
    }

    /// The time from one request of a connection to its next.
    fn pace(&self) -> Option<Duration> {
        self.rate.map(|rate| Duration::from_secs(self.connections.into()) / rate)
    }

    async fn turn(&self, proxy: &Proxy) -> Result<Turn> {
        let request = |tenant| {
            let fields = "User-Agent: iris-loadtest\r\nAccept: */*\r\nAccept-Encoding: gzip";
            format!("GET /index.html HTTP/1.1\r\nHost: {}\r\n{fields}\r\n\r\n", host(tenant))
        };
        let requests: Arc<[String]> = (0..TENANTS).map(request).collect();
        let mut clients = connect(proxy.address, self.connections).await?;
        load(&mut clients, &requests, WARM_UP, self.pace()).await?;

        let (cpu_before, started) = (proxy.process.cpu_time()?, Instant::now());
        let served = load(&mut clients, &requests, Duration::from_millis(self.millis), self.pace())
            .await? as f64;
        Ok(Turn {
            requests_per_second: served / started.elapsed().as_secs_f64(),
            cpu_us_per_request: (proxy.process.cpu_time()? - cpu_before).as_secs_f64() * 1e6
                / served,
        })
    }
}

async fn connect(address: SocketAddr, count: u16) -> Result<Vec<Connection>> {
    let mut clients = Vec::new();
    for _ in 0..count {
        clients.push(Connection::open(address).await?);
    }
    Ok(clients)
}

/// Each request is for a random tenant, and must get 200. Returns how many were served.
async fn load(
    clients: &mut Vec<Connection>,
    requests: &Arc<[String]>,
    span: Duration,
    pace: Option<Duration>,
) -> Result<u64> {
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for mut client in clients.drain(..) {
        let requests = requests.clone();
        tasks.spawn(async move {
            let mut served = 0;
            while served == 0 || start.elapsed() < span {
                if let Some(pace) = pace {
                    sleep_until((start + pace * served).into()).await;
                }
                let status =
                    client.exchange(requests[fastrand::usize(..TENANTS)].as_bytes()).await?;
                ensure!(status == 200, "a request got {status}");
                served += 1;
            }
            Ok((client, served))
        });
    }
    let mut total = 0;
    for finished in timeout(span + STUCK, tasks.join_all()).await? {
        let (client, served) = finished?;
        clients.push(client);
        total += u64::from(served);
    }
    Ok(total)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "HTTP/1.1 keep-alive: median (range) of the rounds\n")?;
        writeln!(f, "{:30}{:28}requests/s", "proxy", "CPU µs per request")?;
        for Row { name, cpu_us_per_request, requests_per_second } in &self.proxies {
            writeln!(f, "{name:30}{cpu_us_per_request:28}{:.0}", requests_per_second.median)?;
        }
        writeln!(f, "\nIRIS against the better peer: {}", self.iris_to_better_peer)
    }
}
