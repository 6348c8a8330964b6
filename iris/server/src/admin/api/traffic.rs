//! `/v1/traffic`: who is busy now, from two readings of the active tenants' counters.

use std::sync::{Arc, Weak};
use std::time::Duration;

use iris_config::time::timestamp;
use iris_core::{Counts, Tenant};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::tenants::{TenantState, tenant_states};
use super::{ApiError, Query, run_blocking};
use crate::state::ServerState;

const BUSIEST: usize = 20;
/// Between the readings.
const WINDOW: Duration = Duration::from_secs(2);
/// An answer is given again for this many times as long as its readings took, so that any number of
/// watchers costs at most 2% of a core.
const REUSE: u32 = 50;

#[derive(Clone, Serialize, JsonSchema)]
pub struct Traffic {
    /// When it was measured.
    #[schemars(extend("format" = "date-time"))]
    time: String,
    active_tenants: usize,
    #[serde(flatten)]
    rates: Rates,
    /// Up to 20, with the most requests first.
    busiest: Vec<BusyTenant>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(inline)]
struct BusyTenant {
    name: String,
    state: TenantState,
    #[serde(flatten)]
    rates: Rates,
    in_flight: u32,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
struct Rates {
    /// Finished requests and L4 connections.
    requests_per_second: f64,
    /// Those that failed, were refused or got a 5xx.
    errors_per_second: f64,
}

/// The latest answer, and when it is stale.
#[derive(Default)]
pub struct TrafficMeter(Mutex<Option<(Traffic, Instant)>>);

/// It must not keep an idle tenant from being forgotten.
struct Reading {
    tenant: Weak<Tenant>,
    counts: Counts,
}

impl TrafficMeter {
    pub async fn read(&self, server: &Arc<ServerState>, query: Query) -> Result<Traffic, ApiError> {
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
) -> Result<(T, Duration), ApiError> {
    let server = server.clone();
    run_blocking(move || {
        let began = Instant::now();
        Ok((work(&server), began.elapsed()))
    })
    .await
}

fn take_readings(server: &ServerState) -> Vec<Reading> {
    let read = |tenant: Arc<Tenant>| Reading {
        tenant: Arc::downgrade(&tenant),
        counts: tenant.usage.counts(),
    };
    server.snapshots.current().tenants.all().into_iter().map(read).collect()
}

fn compare(server: &ServerState, earlier: Vec<Reading>, span: Duration) -> Traffic {
    let mut all = Counts::default();
    let mut ranked = Vec::new();
    for Reading { tenant, counts: before } in earlier {
        let Some(tenant) = tenant.upgrade() else { continue };
        let now = tenant.usage.counts();
        let counts =
            Counts { requests: now.requests - before.requests, errors: now.errors - before.errors };
        if counts.requests > 0 {
            all += counts;
            ranked.push((tenant, counts));
        }
    }

    let busiest_first = |(a, of_a): &(Arc<Tenant>, Counts), (b, of_b): &(Arc<Tenant>, Counts)| {
        of_b.requests.cmp(&of_a.requests).then_with(|| a.name().cmp(b.name()))
    };
    if ranked.len() > BUSIEST {
        ranked.select_nth_unstable_by(BUSIEST, busiest_first);
        ranked.truncate(BUSIEST);
    }
    ranked.sort_unstable_by(busiest_first);

    let snapshot = server.snapshots.current();
    let states = tenant_states(&snapshot);
    let rates = |counts: Counts| Rates {
        requests_per_second: counts.requests as f64 / span.as_secs_f64(),
        errors_per_second: counts.errors as f64 / span.as_secs_f64(),
    };

    let busiest = ranked.into_iter().map(|(tenant, counts)| BusyTenant {
        name: tenant.name().to_string(),
        state: states.get(tenant.name()).map(|&(state, _)| state).unwrap_or_default(),
        rates: rates(counts),
        in_flight: tenant.in_flight(),
    });
    Traffic {
        time: timestamp(server.clock.now()),
        active_tenants: snapshot.tenants.active(),
        rates: rates(all),
        busiest: busiest.collect(),
    }
}
