//! `/v1/traffic`: who is busy now, from two readings of the active tenants' counters.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};
use std::time::Duration;

use iris_config::time::timestamp;
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::tenants::{TenantState, tenant_states};
use super::{Error, Query, aside};
use crate::state::{Counts, ServerState, Usage};

const BUSIEST: usize = 20;
/// Between the readings.
const WINDOW: Duration = Duration::from_secs(2);
/// An answer is given again for this many times as long as its readings took, so that any number of
/// watchers costs at most 2% of a core.
const REUSE: u32 = 50;

#[derive(Clone, Serialize)]
pub struct Traffic {
    time: String,
    active_tenants: usize,
    #[serde(flatten)]
    rates: Rates,
    busiest: Vec<Busy>,
}

#[derive(Clone, Serialize)]
struct Busy {
    name: String,
    state: TenantState,
    #[serde(flatten)]
    rates: Rates,
    in_flight: u32,
}

#[derive(Clone, Copy, Serialize)]
struct Rates {
    requests_per_second: f64,
    errors_per_second: f64,
}

/// The latest answer, and when it is stale.
#[derive(Default)]
pub struct Meter(Mutex<Option<(Traffic, Instant)>>);

/// It must not keep an idle tenant from being forgotten.
struct Reading {
    name: Arc<str>,
    usage: Weak<Usage>,
    counts: Counts,
}

impl Meter {
    pub async fn read(&self, server: &Arc<ServerState>, query: Query) -> Result<Traffic, Error> {
        query.finish()?;
        let asked = Instant::now();
        let mut latest = self.0.lock().await;
        if let Some((traffic, _)) = latest.as_ref().filter(|(_, stale)| asked < *stale) {
            return Ok(traffic.clone());
        }
        let began = Instant::now();
        let (first, first_cost) = timed(server, take_readings).await?;
        sleep(WINDOW).await;
        let second = move |server: &ServerState| compare(server, first, began.elapsed());
        let (traffic, second_cost) = timed(server, second).await?;
        *latest = Some((traffic.clone(), Instant::now() + (first_cost + second_cost) * REUSE));
        Ok(traffic)
    }
}

async fn timed<T: Send + 'static>(
    server: &Arc<ServerState>,
    work: impl FnOnce(&ServerState) -> T + Send + 'static,
) -> Result<(T, Duration), Error> {
    let server = server.clone();
    aside(move || {
        let began = Instant::now();
        Ok((work(&server), began.elapsed()))
    })
    .await
}

fn take_readings(server: &ServerState) -> Vec<Reading> {
    let snapshot = server.snapshot();
    let readings = snapshot.all_tenants().map(|(_, tenant)| Reading {
        name: tenant.name().clone(),
        usage: Arc::downgrade(&tenant.usage),
        counts: tenant.usage.counts(),
    });
    readings.collect()
}

fn compare(server: &ServerState, earlier: Vec<Reading>, span: Duration) -> Traffic {
    // A tenant has a reading for each pool that it uses.
    let (mut by_name, mut all) = (foldhash::HashMap::<_, Counts>::default(), Counts::default());
    for Reading { name, usage, counts: before } in earlier {
        let now = usage.upgrade().map_or(before, |usage| usage.counts());
        let (requests, errors) = (now.requests - before.requests, now.errors - before.errors);
        if requests > 0 {
            *by_name.entry(name).or_default() += Counts { requests, errors };
            all += Counts { requests, errors };
        }
    }
    let mut ranked: Vec<_> =
        by_name.iter().map(|(name, counts)| (Reverse(counts.requests), name)).collect();
    if ranked.len() > BUSIEST {
        ranked.select_nth_unstable(BUSIEST);
        ranked.truncate(BUSIEST);
    }
    ranked.sort_unstable();

    let snapshot = server.snapshot();
    let states = tenant_states(&snapshot);
    let rates = |counts: Counts| Rates {
        requests_per_second: counts.requests as f64 / span.as_secs_f64(),
        errors_per_second: counts.errors as f64 / span.as_secs_f64(),
    };
    let busiest = ranked.into_iter().map(|(_, name)| {
        let active = snapshot.pools.iter().filter_map(|pool| pool.tenants.get(name));
        Busy {
            name: name.to_string(),
            state: states.get(name).map(|&(state, _)| state).unwrap_or_default(),
            rates: rates(by_name[name]),
            in_flight: active.map(|tenant| tenant.routing.in_flight()).sum(),
        }
    });
    Traffic {
        time: timestamp(server.now()),
        active_tenants: snapshot.active_tenants(),
        rates: rates(all),
        busiest: busiest.collect(),
    }
}
