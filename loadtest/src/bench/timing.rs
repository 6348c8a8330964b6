//! The works that are timed, in rounds in which each contender has a turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tokio::time::sleep;

use super::client::Caller;
use super::load::Load;
use super::report::{Entry, Row};
use super::stage::{Contender, Stage};
use super::work::{Payload, Work};
use crate::process::Process;
use crate::spread::Spread;

/// Unmeasured load at the start of each turn, which reopens connections to workers.
const WARM_UP: Duration = Duration::from_millis(100);

/// The kernel's count of CPU time is exact only once a process has gone to sleep.
const SETTLE: Duration = Duration::from_millis(2);

/// New connections for each contender over all rounds. A firewall remembers each for two minutes,
/// and drops packets once its table, often of 262,144, is full.
const NEW_CONNECTIONS: usize = 16_000;

/// The same for `long-tail`, each of whose turns must be long enough to replace all idle connections.
const NEW_WORKER_CONNECTIONS: usize = 64_000;

const PEAK_ROUNDS: u16 = 5;

struct Turn {
    cpu: Duration,
    elapsed: Duration,
    requests: u64,
    p99_us: f64,
}

/// A caller, and the process whose time is counted.
type Party<'a> = (&'a Arc<Caller>, Option<&'a Process>);

pub async fn cpu(stage: &Stage<'_>, work: Work) -> Result<Row> {
    compare_cpu(stage, work, &stage.contenders(work).await?).await
}

pub async fn many_tenants(stage: &Stage<'_>) -> Result<Row> {
    let mut contenders = Vec::new();
    for tenants in [stage.bench.many_tenants as usize, stage.tenants()] {
        let contender = stage.iris(Work::Tenants, tenants, 1).await?;
        contenders.push(Contender { name: format!("{tenants} tenants"), ..contender });
    }
    compare_cpu(stage, Work::Tenants, &contenders).await
}

pub async fn long_tail(stage: &Stage<'_>) -> Result<Row> {
    let work = Work::LongTail;
    let tenants = stage.bench.many_tenants as usize;
    let contenders = [stage.iris(work, tenants, 1).await?, stage.nginx(work, tenants).await?];
    compare_cpu(stage, work, &contenders).await
}

pub async fn latency(stage: &Stage<'_>) -> Result<Row> {
    let bench = stage.bench;
    let direct = stage.direct(Work::Latency)?;
    let contenders = stage.contenders(Work::Latency).await?;
    let mut parties: Vec<_> = contenders.iter().map(party).collect();
    let peaks = rounds(stage, &parties[1..], PEAK_ROUNDS.min(bench.rounds), None).await?;
    let peak = peaks.iter().map(|turns| median(turns, Turn::rate)).fold(0.0, f64::max);

    parties.push((&direct, None));
    let rate = bench.rate.map_or(peak / 2.0, f64::from);
    let mut turns = rounds(stage, &parties, bench.rounds, Some(rate)).await?;
    let floor = median(&turns.pop().unwrap_or_default(), |turn| turn.p99_us);
    // Noise can put a turn below the floor, and a ratio needs two positive figures.
    Ok(row(Work::Latency, &contenders, &turns, |turn| (turn.p99_us - floor).max(1.0)))
}

async fn compare_cpu(stage: &Stage<'_>, work: Work, contenders: &[Contender]) -> Result<Row> {
    let parties: Vec<_> = contenders.iter().map(party).collect();
    let turns =
        rounds(stage, &parties, stage.bench.rounds, stage.bench.rate.map(f64::from)).await?;
    Ok(row(work, contenders, &turns, |turn| turn.cpu.as_secs_f64() * 1e6 / turn.requests as f64))
}

fn party(contender: &Contender) -> Party<'_> {
    (&contender.caller, Some(&contender.proxy.process))
}

fn usual_load(stage: &Stage<'_>, rate: Option<f64>) -> Load {
    let span = Duration::from_millis(stage.bench.millis);
    let may_sleep = stage.bench.load_sleeps;
    Load { span, limit: usize::MAX, rate, in_order: false, may_sleep }
}

/// Each party's turns.
async fn rounds(
    stage: &Stage<'_>,
    parties: &[Party<'_>],
    count: u16,
    rate: Option<f64>,
) -> Result<Vec<Vec<Turn>>> {
    // A tenant's first request loads and places it, which is no part of the steady cost. Beside a
    // megabyte it is lost anyway. nginx keeps no such state, and would only fill the firewall's table.
    let with_state = if parties[0].0.work == Work::LongTail { &parties[..1] } else { parties };
    for (caller, _) in with_state.iter().filter(|party| party.0.work.payload() == Payload::Small) {
        let span = Duration::from_secs(600);
        let limit = caller.tenants;
        let each_once = Load { span, limit, in_order: true, ..usual_load(stage, None) };
        each_once.play(caller, &mut caller.clients(stage.bench.connections.into()).await?).await?;
    }
    let mut turns: Vec<_> = parties.iter().map(|_| Vec::new()).collect();
    for round in 0..usize::from(count) {
        // Each round starts with another party, so that drift in the machine favours none.
        for number in (0..parties.len()).map(|n| (n + round) % parties.len()) {
            let turn = turn(stage, parties[number], usual_load(stage, rate)).await;
            turns[number].push(turn.with_context(|| format!("contender {}", number + 1))?);
        }
    }
    Ok(turns)
}

async fn turn(stage: &Stage<'_>, (caller, process): Party<'_>, mut load: Load) -> Result<Turn> {
    let count = usize::from(stage.bench.connections);
    let mut warm_up = Load { span: WARM_UP, ..load };
    let new_connections = match caller.work {
        Work::LongTail => Some(NEW_WORKER_CONNECTIONS),
        work => (!work.keeps_connections()).then_some(NEW_CONNECTIONS),
    };
    if let Some(total) = new_connections {
        warm_up.limit = count;
        load.limit = total / usize::from(stage.bench.rounds);
    }
    let mut clients = caller.clients(count).await?;
    warm_up.play(caller, &mut clients).await?;

    let cpu_time = async || {
        sleep(SETTLE).await;
        process.map_or(Ok(Duration::ZERO), Process::cpu_time)
    };
    let before = cpu_time().await?;
    let started = Instant::now();
    let latencies = load.play(caller, &mut clients).await?;
    Ok(Turn {
        elapsed: started.elapsed(),
        cpu: cpu_time().await?.saturating_sub(before),
        requests: latencies.len(),
        p99_us: latencies.value_at_quantile(0.99) as f64 / 1e3,
    })
}

fn row(
    work: Work,
    contenders: &[Contender],
    turns: &[Vec<Turn>],
    figure: impl Fn(&Turn) -> f64,
) -> Row {
    let entry = |(contender, turns): (&Contender, &Vec<Turn>)| Entry {
        per_second: Some(median(turns, Turn::rate)),
        busy: Some(median(turns, |turn| turn.cpu.div_duration_f64(turn.elapsed))),
        ..Entry::new(&contender.name, turns.iter().map(&figure).collect())
    };
    Row::new(work, contenders.iter().zip(turns).map(entry).collect())
}

fn median(turns: &[Turn], of: impl Fn(&Turn) -> f64) -> f64 {
    Spread::of(turns.iter().map(of)).median
}

impl Turn {
    fn rate(&self) -> f64 {
        self.requests as f64 / self.elapsed.as_secs_f64()
    }
}
