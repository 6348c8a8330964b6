//! `/v1/tenants`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use iris_core::Standing;
use serde::{Deserialize, Serialize};

use super::{Error, Query, Worker, save};
use crate::fleet::{Fleet, describe_withheld, timestamp};
use crate::store::verdicts::Evidence;

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 10_000;
const MAX_TERM: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Serialize)]
pub struct Tenants {
    tenants: Vec<Tenant>,
    /// The `after` that gives the next page.
    next: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    pub state: TenantState,
    pub listed: bool,
    pub connections: usize,
    pub in_flight: u32,
    pub queued: u32,
    pub requests: u64,
    pub errors: u64,
}

/// From best to worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TenantState {
    #[default]
    Normal,
    Probation,
    Suspect,
    Quarantined,
}

impl From<Standing> for TenantState {
    fn from(standing: Standing) -> Self {
        match standing {
            Standing::Normal => Self::Normal,
            Standing::Probation => Self::Probation,
            Standing::Suspect => Self::Suspect,
            Standing::Quarantined => Self::Quarantined,
        }
    }
}

/// A tenant in one pool: the one where it stands worst.
#[derive(Serialize, Deserialize)]
pub struct TenantDetail {
    #[serde(flatten)]
    pub tenant: Tenant,
    pub hosts: Vec<String>,
    pub pool: String,
    pub layers: Shards,
    /// Its footprint now, with any workers that it has grown into.
    pub workers: Vec<Worker>,
    /// Positions in `workers`.
    pub pinned: Vec<usize>,
    /// The pool that serves it while it is in quarantine.
    pub quarantine_pool: Option<String>,
    /// An operator put it in quarantine.
    pub manual: bool,
    /// Why a verdict against it is not enforced.
    pub spared: Option<String>,
    pub refused_until: Option<String>,
    /// When its state ends, if nothing more happens.
    pub state_until: Option<String>,
    pub evidence: Evidence,
}

/// Worker ids by rank, for each layer.
pub type Shards = BTreeMap<String, Vec<String>>;

pub fn shards(pool: &iris_core::Pool, tenant: &str, shard_size: usize) -> Shards {
    let shard = |layer| pool.placement().shard(tenant, layer, shard_size).into_iter();
    let ids = |layer| shard(layer).map(|worker| pool.workers()[worker].id().to_owned()).collect();
    pool.layers().enumerate().map(|(layer, (name, _))| (name.to_owned(), ids(layer))).collect()
}

/// Every tenant that is not normal, with its worst state and the pool where it has that.
pub fn tenant_states(fleet: &Fleet) -> BTreeMap<Arc<str>, (TenantState, usize)> {
    let mut states = BTreeMap::<_, (TenantState, usize)>::new();
    for (position, pool) in fleet.pools.iter().enumerate() {
        for tenant in pool.routing.accused() {
            let worst = states.entry(tenant.name().clone()).or_default();
            *worst = (*worst).max((tenant.standing().into(), position));
        }
    }
    states
}

/// Listed, active and accused tenants, by name.
pub fn list_tenants(fleet: &Fleet, mut query: Query) -> Result<Tenants, Error> {
    let states = "normal, suspect, quarantined or probation";
    let wanted: Option<TenantState> =
        query.take("state", states, |text| serde_json::from_value(text.into()).ok())?;
    let page = |text: &str| text.parse().ok().filter(|limit| (1..=MAX_PAGE).contains(limit));
    let limit = query.take("limit", &format!("a number from 1 to {MAX_PAGE}"), page)?;
    let after = query.text("after").unwrap_or_default();
    query.finish()?;

    let (states, active) = (tenant_states(fleet), fleet.tenants.all());
    let state = |name: &str| states.get(name).map(|&(state, _)| state).unwrap_or_default();
    let names: BTreeSet<_> = (fleet
        .config
        .directory
        .tenants()
        .iter()
        .map(|tenant| tenant.name.as_str()))
    .chain(active.iter().map(|tenant| tenant.name()).chain(states.keys()).map(|name| &**name))
    .filter(|name| *name > after.as_str() && wanted.is_none_or(|wanted| wanted == state(name)))
    .collect();
    let page = names.iter().take(limit.unwrap_or(DEFAULT_PAGE));
    let tenants: Vec<_> = page.map(|name| summary(fleet, name, state(name))).collect();
    let next = tenants.last().filter(|_| tenants.len() < names.len()).map(|last| last.name.clone());
    Ok(Tenants { tenants, next })
}

pub fn show_tenant(fleet: &Fleet, name: &str) -> Result<TenantDetail, Error> {
    let name = &resolve(fleet, name)?;
    let listed = fleet.config.directory.find(name);
    let homes = fleet.config.home_pools(listed);
    let usual =
        homes.iter().find(|&&pool| fleet.tenants.get(name, pool).is_some()).or(homes.first());
    let (state, position) = tenant_states(fleet)
        .remove(&**name)
        .unwrap_or((TenantState::Normal, usual.map_or(0, |&pool| pool)));
    let pool = &fleet.pools[position];
    // Looking at a tenant must not make it active.
    let active = fleet.tenants.get(name, position).map(|tenant| tenant.routing.clone());
    let routing =
        active.unwrap_or_else(|| pool.routing.tenant(name, pool.config.policy_for(listed)));
    let case = pool.routing.case(&routing, fleet.now());
    let exile = pool.config.quarantine_pool.filter(|_| state == TenantState::Quarantined);
    Ok(TenantDetail {
        tenant: summary(fleet, name, state),
        hosts: listed.map(|tenant| tenant.hosts.clone()).unwrap_or_default(),
        pool: pool.config.name.clone(),
        layers: shards(&pool.routing, name, pool.config.shard_size_for(listed)),
        workers: routing.footprint().map(|worker| Worker::of(fleet, pool, worker)).collect(),
        pinned: routing
            .pins()
            .filter_map(|pin| routing.footprint().position(|w| w == pin))
            .collect(),
        quarantine_pool: exile.map(|jail| fleet.pools[jail].config.name.clone()),
        manual: case.verdict.is_some_and(|verdict| verdict.manual),
        spared: case.withheld.map(|why| describe_withheld(why).to_owned()),
        refused_until: case.barred_until.map(timestamp),
        state_until: case.improves_at.map(timestamp),
        evidence: pool.describe_evidence(&case.evidence),
    })
}

pub fn quarantine(fleet: &Fleet, name: &str, mut query: Query) -> Result<TenantDetail, Error> {
    let term = |text: &str| humantime::parse_duration(text).ok().filter(|term| *term <= MAX_TERM);
    let term = query.take("for", "a duration of up to a year, such as 30m", term)?;
    query.finish()?;
    let name = resolve(fleet, name)?;
    for position in fleet.config.home_pools(fleet.config.directory.find(&name)) {
        let tenant = fleet.tenant_in(&name, position);
        fleet.pools[position]
            .routing
            .quarantine(&tenant.routing, term.map(|term| fleet.now() + term));
    }
    save(fleet).and_then(|()| show_tenant(fleet, &name))
}

/// Releasing a tenant that is normal already is no error.
pub fn release(fleet: &Fleet, name: &str, query: Query) -> Result<TenantDetail, Error> {
    query.finish()?;
    let name = resolve(fleet, name)?;
    for pool in &fleet.pools {
        let accused = pool.routing.accused().into_iter().find(|tenant| **tenant.name() == name);
        accused.inspect(|tenant| _ = pool.routing.release(tenant));
    }
    save(fleet).and_then(|()| show_tenant(fleet, &name))
}

/// The name as the router spells it, if there can be such a tenant.
fn resolve(fleet: &Fleet, given: &str) -> Result<String, Error> {
    let directory = &fleet.config.directory;
    let name = directory.spelling_of(given);
    let is_active = (0..fleet.pools.len()).any(|pool| fleet.tenants.get(&name, pool).is_some());
    if is_active || directory.find(&name).is_some() || tenant_states(fleet).contains_key(&*name) {
        return Ok(name);
    }
    let error = match directory.known_host(&name) {
        Some(owner) => format!("{name:?} is a host of tenant {:?}", owner.name()),
        None if directory.could_name(&name) => return Ok(name),
        None => format!("there is no tenant {name:?}"),
    };
    Err(Error::new(StatusCode::NOT_FOUND, error, "give a tenant's name, as /v1/tenants lists it"))
}

fn summary(fleet: &Fleet, name: &str, state: TenantState) -> Tenant {
    let active: Vec<_> =
        (0..fleet.pools.len()).filter_map(|pool| fleet.tenants.get(name, pool)).collect();
    Tenant {
        name: name.to_owned(),
        state,
        listed: fleet.config.directory.find(name).is_some(),
        connections: active.iter().map(|tenant| tenant.connections()).sum(),
        in_flight: active.iter().map(|tenant| tenant.routing.in_flight()).sum(),
        queued: active.iter().map(|tenant| tenant.routing.queued()).sum(),
        requests: active.iter().map(|tenant| tenant.counts().requests).sum(),
        errors: active.iter().map(|tenant| tenant.counts().errors).sum(),
    }
}
