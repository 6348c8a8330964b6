//! `/v1/workers`.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;
use iris_core::{Health, Standing};
use serde::{Deserialize, Serialize};

use super::{Error, Query, save};
use crate::fleet::{Fleet, Plan, Pool};
use crate::store::verdicts::WorkerName;

/// Stands for every worker of the layer that the query names.
const ALL: &str = "*";
const NAMES_SHOWN: usize = 5;

#[derive(Serialize, Deserialize)]
pub struct Workers {
    pub workers: Vec<Worker>,
}

#[derive(Serialize, Deserialize)]
pub struct Worker {
    #[serde(flatten)]
    pub name: WorkerName,
    pub address: String,
    pub state: WorkerState,
    /// Why it is down.
    pub problem: Option<String>,
    /// Of its usual traffic.
    pub share: f32,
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
    Stalled,
    Down,
    Drained,
    Unready,
    Terminating,
}

impl Worker {
    pub fn in_service(&self) -> bool {
        !matches!(self.state, WorkerState::Down | WorkerState::Drained | WorkerState::Unready)
    }

    pub(super) fn of(fleet: &Fleet, pool: &Pool, number: usize) -> Self {
        let (worker, endpoint) = (&pool.routing.workers()[number], &pool.endpoints[number]);
        Self {
            name: pool.worker_name(number),
            address: endpoint.address.to_string(),
            state: match worker.health() {
                _ if worker.is_drained() => WorkerState::Drained,
                Health::Down => WorkerState::Down,
                _ if !worker.is_ready() => WorkerState::Unready,
                _ if worker.is_terminating() => WorkerState::Terminating,
                Health::Unknown => WorkerState::Unknown,
                Health::Up if worker.is_stalled() => WorkerState::Stalled,
                Health::Up if pool.routing.is_ramping(number, fleet.now()) => WorkerState::Ramping,
                Health::Up => WorkerState::Up,
            },
            problem: endpoint.problem.lock().clone(),
            share: worker.share(),
            in_flight: worker.requests(),
            streams: worker.streams(),
            capacity: worker.capacity(),
            attempts: endpoint.attempts.load(Relaxed),
            failures: endpoint.failures.load(Relaxed),
        }
    }
}

/// Each worker as the positions of its pool and of itself.
fn all(plan: &Plan) -> impl Iterator<Item = (usize, usize)> {
    let pools = plan.pools.iter().enumerate();
    pools.flat_map(|(position, pool)| pool.routing.members().map(move |worker| (position, worker)))
}

fn describe(
    fleet: &Fleet,
    plan: &Plan,
    workers: impl IntoIterator<Item = (usize, usize)>,
) -> Workers {
    let workers =
        workers.into_iter().map(|(pool, worker)| Worker::of(fleet, &plan.pools[pool], worker));
    Workers { workers: workers.collect() }
}

pub fn list_workers(fleet: &Fleet) -> Workers {
    let plan = &fleet.plan();
    describe(fleet, plan, all(plan))
}

/// `id` is a worker's id or address. Returns the workers that it stands for.
pub fn set_drained(
    fleet: &Fleet,
    id: &str,
    drained: bool,
    mut query: Query,
) -> Result<Workers, Error> {
    let (pool, layer) = (query.text("pool"), query.text("layer"));
    let force = query.flag("force")?;
    let plan = &fleet.plan();
    query.finish()?;
    let address = |&(pool, worker): &(usize, usize)| &plan.pools[pool].endpoints[worker].address;
    let is_meant = |found: &(usize, usize)| {
        let name = plan.pools[found.0].worker_name(found.1);
        (name.id == id || address(found).to_string() == id || (id == ALL && layer.is_some()))
            && pool.as_ref().is_none_or(|pool| *pool == name.pool)
            && layer.as_ref().is_none_or(|layer| *layer == name.layer)
    };
    let chosen: BTreeSet<_> = all(plan).filter(is_meant).collect();
    let Some(first) = chosen.first() else {
        let help = "give an id or address from `iris status --json`, or a layer's name";
        return Err(Error::new(StatusCode::NOT_FOUND, "no worker matches", help));
    };
    if id != ALL && chosen.iter().any(|other| address(other) != address(first)) {
        let error = format!("several workers have the id {id:?}");
        return Err(Error::new(StatusCode::BAD_REQUEST, error, "name its layer or pool too"));
    }
    if drained && !force {
        refuse_to_strand(fleet, plan, &chosen)?;
    }

    for &(pool, number) in &chosen {
        let (pool, kind) = (&plan.pools[pool], if drained { "drained" } else { "undrained" });
        let worker = &pool.routing.workers()[number];
        if worker.is_drained() != drained {
            worker.set_drained(drained);
            tracing::info!(pool = pool.config.name, worker = worker.id(), "worker was {kind}");
            fleet.announce_worker(pool, number, kind, &format!("was {kind} by an operator"));
        }
    }
    save(fleet)?;
    Ok(describe(fleet, plan, chosen))
}

/// Looks at listed and active tenants. Others, which only a pattern would name, cannot be known.
fn refuse_to_strand(
    fleet: &Fleet,
    plan: &Plan,
    leaving: &BTreeSet<(usize, usize)>,
) -> Result<(), Error> {
    let is_stranded = |pool: usize, footprint: Vec<usize>| {
        let mut live = footprint
            .into_iter()
            .filter(|&w| plan.pools[pool].routing.workers()[w].in_service())
            .peekable();
        live.peek().is_some() && live.all(|worker| leaving.contains(&(pool, worker)))
    };
    let mut stranded = BTreeSet::new();
    fleet.order(|current| {
        // A later plan may number workers that this one does not have.
        let pools = plan.pools.iter().enumerate().filter(|_| std::ptr::eq(current, plan));
        for (position, pool) in pools {
            for tenant in
                pool.routing.accused().iter().filter(|t| t.standing() == Standing::Quarantined)
            {
                stranded.extend(
                    is_stranded(position, tenant.pins().collect())
                        .then(|| tenant.name().to_string()),
                );
            }
        }
    });
    let mut check = |name: &str, position: usize, shard_size: Option<usize>| {
        let pool = &plan.pools[position];
        let grown =
            pool.tenants.get(name).filter(|tenant| pool.routing.has_placed(&tenant.routing));
        let usual = || {
            pool.routing.placement().footprint(name, shard_size.unwrap_or(pool.config.shard_size))
        };
        let footprint = grown.map_or_else(usual, |tenant| tenant.routing.footprint().collect());
        stranded.extend(is_stranded(position, footprint).then(|| name.to_owned()));
    };
    for (position, tenant) in plan.all_tenants().filter(|(_, tenant)| tenant.terms.is_none()) {
        check(tenant.name(), position, None);
    }
    fleet.catalog.view().each_tenant("", |name, record| {
        let homes = plan.config.home_pools(record.pool.as_deref());
        homes.into_iter().for_each(|position| check(name, position, record.shard_size));
        ControlFlow::Continue(())
    })?;
    if stranded.is_empty() {
        return Ok(());
    }
    let mut names: Vec<_> = stranded.iter().take(NAMES_SHOWN).cloned().collect();
    names.extend(
        (stranded.len() > NAMES_SHOWN)
            .then(|| format!("and {} more", stranded.len() - NAMES_SHOWN)),
    );
    let error = format!("this would take the last live worker of: {}", names.join(", "));
    Err(Error::new(
        StatusCode::CONFLICT,
        error,
        "bring back another of their workers first, or force it",
    ))
}
