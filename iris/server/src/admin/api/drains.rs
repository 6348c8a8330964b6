//! An operator's orders to drain workers and to put them back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use http::StatusCode;
use iris_core::Standing;

use super::workers::{all, describe};
use super::{Error, Query, Workers, save};
use crate::state::{Fleet, Plan};

/// Stands for every worker of the layer that the query names.
const ALL: &str = "*";
const NAMES_SHOWN: usize = 5;

/// Each worker as the positions of its pool and of itself.
type Chosen = BTreeSet<(usize, usize)>;

/// `id` is a worker's id or address. Returns the workers that it stands for.
pub fn drain(fleet: &Fleet, id: &str, mut query: Query) -> Result<Workers, Error> {
    let (plan, force) = (fleet.plan(), query.flag("force")?);
    let chosen = choose(&plan, id, query)?;
    if !force {
        refuse_to_strand(fleet, &plan, &chosen)?;
    }
    set_drained(fleet, &plan, chosen, true)
}

pub fn undrain(fleet: &Fleet, id: &str, query: Query) -> Result<Workers, Error> {
    let plan = fleet.plan();
    set_drained(fleet, &plan, choose(&plan, id, query)?, false)
}

fn choose(plan: &Plan, id: &str, mut query: Query) -> Result<Chosen, Error> {
    let (pool, layer) = (query.text("pool"), query.text("layer"));
    query.finish()?;
    let address = |&(pool, worker): &(usize, usize)| &plan.pools[pool].endpoints[worker].address;
    let is_meant = |found: &(usize, usize)| {
        let name = plan.pools[found.0].worker_name(found.1);
        (name.id == id || address(found).to_string() == id || (id == ALL && layer.is_some()))
            && pool.as_ref().is_none_or(|pool| *pool == name.pool)
            && layer.as_ref().is_none_or(|layer| *layer == name.layer)
    };
    let chosen: Chosen = all(plan).filter(is_meant).collect();
    let Some(first) = chosen.first() else {
        let help = "give an id or address from `iris status --json`, or a layer's name";
        return Err(Error::new(StatusCode::NOT_FOUND, "no worker matches", help));
    };
    if id != ALL && chosen.iter().any(|other| address(other) != address(first)) {
        let error = format!("several workers have the id {id:?}");
        return Err(Error::invalid(error, "name its layer or pool too"));
    }
    Ok(chosen)
}

fn set_drained(
    fleet: &Fleet,
    plan: &Plan,
    chosen: Chosen,
    drained: bool,
) -> Result<Workers, Error> {
    let verb = if drained { "drained" } else { "undrained" };
    let (kind, predicate) = (format!("worker_{verb}"), format!("was {verb} by an operator"));
    for &(pool, number) in &chosen {
        let pool = &plan.pools[pool];
        let worker = &pool.routing.workers()[number];
        if worker.is_drained() != drained {
            worker.set_drained(drained);
            tracing::info!(pool = pool.config.name, worker = worker.id(), "worker was {verb}");
            fleet.announce_worker(pool, number, &kind, &predicate);
        }
    }
    save(fleet)?;
    Ok(describe(fleet, plan, chosen))
}

fn refuse_to_strand(fleet: &Fleet, plan: &Plan, leaving: &Chosen) -> Result<(), Error> {
    let mut stranded = stranded_in_quarantine(fleet, plan, leaving);
    let pools: BTreeSet<_> = leaving.iter().map(|&(position, _)| position).collect();
    if !pools.into_iter().all(|pool| keeps_a_layer(plan, pool, leaving)) {
        stranded.append(&mut stranded_at_large(fleet, plan, leaving)?);
    }
    if stranded.is_empty() {
        return Ok(());
    }
    let mut names: Vec<_> = stranded.iter().take(NAMES_SHOWN).cloned().collect();
    let more = stranded.len() - names.len();
    names.extend((more > 0).then(|| format!("and {more} more")));
    let error = format!("this would take the last live worker of: {}", names.join(", "));
    let help = "bring back another of their workers first, or force it";
    Err(Error::new(StatusCode::CONFLICT, error, help))
}

fn stranded_in_quarantine(fleet: &Fleet, plan: &Plan, leaving: &Chosen) -> BTreeSet<String> {
    let mut stranded = BTreeSet::new();
    fleet.order(|current| {
        // A later plan may number workers that this one does not have.
        let pools = plan.pools.iter().enumerate().filter(|_| std::ptr::eq(current, plan));
        for (position, pool) in pools {
            let confined = pool.routing.accused().into_iter().filter(|tenant| {
                tenant.standing() == Standing::Quarantined
                    && loses_all(plan, position, tenant.pins(), leaving)
            });
            stranded.extend(confined.map(|tenant| tenant.name().to_string()));
        }
    });
    stranded
}

/// Looks at listed and active tenants. Others, which only a pattern would name, cannot be known.
fn stranded_at_large(
    fleet: &Fleet,
    plan: &Plan,
    leaving: &Chosen,
) -> Result<BTreeSet<String>, Error> {
    let mut stranded = BTreeSet::new();
    let mut check = |name: &str, position: usize, shard_size: Option<usize>| {
        let pool = &plan.pools[position];
        let grown =
            pool.tenants.get(name).filter(|tenant| pool.routing.has_placed(&tenant.routing));
        let usual = || {
            pool.routing.placement().footprint(name, shard_size.unwrap_or(pool.config.shard_size))
        };
        let footprint = grown.map_or_else(usual, |tenant| tenant.routing.footprint().collect());
        stranded.extend(loses_all(plan, position, footprint, leaving).then(|| name.to_owned()));
    };
    for (position, tenant) in plan.all_tenants().filter(|(_, tenant)| tenant.terms.is_none()) {
        check(tenant.name(), position, None);
    }
    fleet.catalog.view().each_tenant("", |name, record| {
        let homes = plan.config.home_pools(record.pool.as_deref());
        homes.into_iter().for_each(|position| check(name, position, record.shard_size));
        ControlFlow::Continue(())
    })?;
    Ok(stranded)
}

fn loses_all(
    plan: &Plan,
    pool: usize,
    workers: impl IntoIterator<Item = usize>,
    leaving: &Chosen,
) -> bool {
    let is_live = |&worker: &usize| plan.pools[pool].routing.workers()[worker].in_service();
    let mut live = workers.into_iter().filter(is_live).peekable();
    live.peek().is_some() && live.all(|worker| leaving.contains(&(pool, worker)))
}

/// Every tenant has a shard in each layer, so one that stays whole spares the look at them all.
fn keeps_a_layer(plan: &Plan, position: usize, leaving: &Chosen) -> bool {
    let (pool, mut whole) = (&plan.pools[position], BTreeMap::new());
    for worker in pool.routing.members() {
        let stays =
            pool.routing.workers()[worker].in_service() && !leaving.contains(&(position, worker));
        *whole.entry(pool.worker_name(worker).layer).or_insert(true) &= stays;
    }
    whole.into_values().any(|is_whole| is_whole)
}
