//! The JSON of `/v1`, which the command line reads back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use iris_core::Health;
use serde::{Deserialize, Serialize};

use crate::fleet::Fleet;

#[derive(Serialize, Deserialize)]
pub struct Error {
    pub error: String,
}

#[derive(Serialize, Deserialize)]
pub struct Workers {
    pub workers: Vec<Worker>,
}

#[derive(Serialize, Deserialize)]
pub struct Worker {
    pub pool: String,
    pub layer: String,
    pub id: String,
    pub address: String,
    pub state: WorkerState,
    /// Why it is down.
    pub problem: Option<String>,
    pub in_flight: u32,
    pub streams: u32,
    pub capacity: Option<u32>,
    pub attempts: u64,
    pub failures: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkerState {
    Unknown,
    Up,
    Ramping,
    Down,
}

#[derive(Serialize, Deserialize)]
pub struct Tenants {
    pub tenants: Vec<Tenant>,
    /// The `after` that gives the next page.
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    pub state: TenantState,
    pub listed: bool,
    pub connections: usize,
    pub in_flight: u32,
    pub requests: u64,
    pub errors: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TenantState {
    Normal,
    Suspect,
    Quarantined,
    Probation,
}

#[derive(Serialize, Deserialize)]
pub struct TenantDetail {
    #[serde(flatten)]
    pub tenant: Tenant,
    pub hosts: Vec<String>,
    pub pool: String,
    pub layers: Shards,
}

/// Worker ids by rank, for each layer.
pub type Shards = BTreeMap<String, Vec<String>>;

pub fn shards(pool: &iris_core::Pool, tenant: &str, shard_size: usize) -> Shards {
    let shard = |layer| pool.placement().shard(tenant, layer, shard_size).into_iter();
    let ids = |layer| shard(layer).map(|worker| pool.workers()[worker].id().to_owned()).collect();
    pool.layers().enumerate().map(|(layer, (name, _))| (name.to_owned(), ids(layer))).collect()
}

pub(super) struct TenantQuery {
    pub(super) state: Option<TenantState>,
    pub(super) limit: usize,
    pub(super) after: String,
}

pub(super) fn workers(fleet: &Fleet) -> Workers {
    let now = fleet.now();
    let workers = fleet.pools.iter().flat_map(|pool| {
        pool.routing.workers().iter().enumerate().map(move |(number, worker)| Worker {
            pool: pool.config.name.clone(),
            layer: pool.routing.layer_name(number).to_owned(),
            id: worker.id().to_owned(),
            address: pool.config.addresses[number].to_string(),
            state: match worker.health() {
                Health::Unknown => WorkerState::Unknown,
                Health::Down => WorkerState::Down,
                Health::Up if pool.routing.is_ramping(number, now) => WorkerState::Ramping,
                Health::Up => WorkerState::Up,
            },
            problem: pool.endpoints[number].problem.lock().clone(),
            in_flight: worker.requests(),
            streams: worker.streams(),
            capacity: worker.capacity(),
            attempts: pool.endpoints[number].attempts.load(Relaxed),
            failures: pool.endpoints[number].failures.load(Relaxed),
        })
    });
    Workers { workers: workers.collect() }
}

/// Listed and active tenants, by name.
pub(super) fn tenants(fleet: &Fleet, query: &TenantQuery) -> Tenants {
    let active = fleet.tenants.all();
    let listed = fleet.config.directory.tenants().iter().map(|tenant| tenant.name.as_str());
    let names = listed.chain(active.iter().map(|tenant| &*tenant.name));
    let names: BTreeSet<_> = names.filter(|name| *name > query.after.as_str()).collect();
    let mut matching = (names.into_iter().map(|name| summary(fleet, name)))
        .filter(|tenant| query.state.is_none_or(|state| state == tenant.state));
    let tenants: Vec<_> = matching.by_ref().take(query.limit).collect();
    let next = matching.next().and(tenants.last()).map(|last| last.name.clone());
    Tenants { tenants, next }
}

pub(super) fn tenant(fleet: &Fleet, name: &str) -> Option<TenantDetail> {
    let listed = fleet.config.directory.find(name);
    let active_in = (0..fleet.pools.len()).find(|&pool| fleet.tenants.get(name, pool).is_some());
    let by_config = listed.map(|tenant| tenant.pool.unwrap_or(fleet.config.listeners[0].pool));
    let pool = &fleet.pools[active_in.or(by_config)?];
    Some(TenantDetail {
        tenant: summary(fleet, name),
        hosts: listed.map(|tenant| tenant.hosts.clone()).unwrap_or_default(),
        pool: pool.config.name.clone(),
        layers: shards(&pool.routing, name, pool.config.shard_size_for(listed)),
    })
}

fn summary(fleet: &Fleet, name: &str) -> Tenant {
    let active: Vec<_> =
        (0..fleet.pools.len()).filter_map(|pool| fleet.tenants.get(name, pool)).collect();
    Tenant {
        name: name.to_owned(),
        state: TenantState::Normal,
        listed: fleet.config.directory.find(name).is_some(),
        connections: active.iter().map(|tenant| tenant.connections()).sum(),
        in_flight: active.iter().map(|tenant| tenant.routing.in_flight()).sum(),
        requests: active.iter().map(|tenant| tenant.counts().requests).sum(),
        errors: active.iter().map(|tenant| tenant.counts().errors).sum(),
    }
}
