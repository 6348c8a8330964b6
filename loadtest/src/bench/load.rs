//! Many clients at once, in a closed or an open loop.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use hdrhistogram::Histogram;
use tokio::sync::{Mutex, mpsc};
use tokio::task::{JoinSet, yield_now};
use tokio::time::timeout;

use super::client::{BenchClient, LoadGenerator};

const STUCK: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Load {
    /// It ends after this time or this many requests, and not before each client has made one.
    pub span: Duration,
    pub limit: usize,
    /// Requests fall due at random, this many a second, whatever became of the others.
    pub rate: Option<f64>,
    /// Tenants take turns. Otherwise each request is for a random one.
    pub in_order: bool,
    pub may_sleep: bool,
}

/// The times at which requests fell due.
type Due = Mutex<mpsc::UnboundedReceiver<Instant>>;

impl Load {
    /// Returns each request's latency in nanoseconds. It counts from when the request was due, so
    /// a wait for a free connection hides nothing.
    pub async fn play(
        self,
        generator: &Arc<LoadGenerator>,
        clients: &mut Vec<BenchClient>,
    ) -> Result<Histogram<u64>> {
        let start = Instant::now();
        let begun = Arc::new(AtomicUsize::new(0));
        let mut tasks = JoinSet::new();
        let (schedule, due) = mpsc::unbounded_channel();
        let due = Arc::new(Due::new(due));
        for mut client in clients.drain(..) {
            let generator = generator.clone();
            let begun = begun.clone();
            let due = due.clone();
            tasks.spawn(async move {
                let mut latencies = Vec::new();
                while let Some(since) = self.next(&due, start, latencies.is_empty()).await
                    && let number = begun.fetch_add(1, Relaxed)
                    && number < self.limit
                {
                    let tenant = if self.in_order { number } else { fastrand::usize(..) };
                    generator.call(&mut client, tenant % generator.tenants).await?;
                    latencies.push(since.elapsed().as_nanos() as u64);
                }
                anyhow::Ok((client, latencies))
            });
        }
        let finished = tokio::select! {
            finished = timeout(self.span + STUCK, tasks.join_all()) => finished.ok(),
            () = self.keep_time(start, schedule) => None,
        };
        let mut all = Histogram::new(3)?;
        for outcome in finished.context("requests got no answer")? {
            let (client, latencies) = outcome?;
            clients.push(client);
            latencies.into_iter().try_for_each(|latency| all.record(latency))?;
        }
        Ok(all)
    }

    async fn next(self, due: &Due, start: Instant, is_first: bool) -> Option<Instant> {
        match self.rate {
            Some(_) => due.lock().await.recv().await,
            None => Some(Instant::now()).filter(|&now| is_first || now - start < self.span),
        }
    }

    /// Never returns. By spinning it keeps time more finely than a timer, and keeps this core awake:
    /// over loopback, a sender pays for waking the receiver, which no real client or worker costs a proxy.
    async fn keep_time(self, start: Instant, schedule: mpsc::UnboundedSender<Instant>) {
        let mut due = start;
        while let Some(rate) = self.rate.filter(|_| due - start < self.span) {
            while Instant::now() < due {
                yield_now().await;
            }
            let _ = schedule.send(due);
            due += Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / rate);
        }
        drop(schedule);
        if self.may_sleep {
            return std::future::pending().await;
        }
        loop {
            yield_now().await;
        }
    }
}
