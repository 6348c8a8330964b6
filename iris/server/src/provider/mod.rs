//! What the router learns from outside: workers from DNS or Kubernetes, their health from probes,
//! and what a fleet of routers shares.

mod dns;
mod errors;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod pool;
pub mod probe;
mod ranks;
mod saved;

use std::collections::BTreeMap;
use std::sync::Arc;

use pool::Followed;
use saved::Sets;
use tokio::task::JoinSet;

use crate::state::Fleet;

/// Puts the saved workers in service, and leaves all that needs the network to `tasks`.
pub fn start(fleet: &Arc<Fleet>, tasks: &mut JoinSet<()>) {
    let (sets, mut pools) = (Sets::load(fleet), BTreeMap::new());
    let mut plans = fleet.plans();
    follow_pools(fleet, &sets, &mut pools);
    tasks.spawn(sets.keep_saved(fleet.clone()));
    #[cfg(feature = "kubernetes")]
    kubernetes::start(fleet, tasks);

    let fleet = fleet.clone();
    tasks.spawn(async move {
        while plans.changed().await.is_ok() {
            follow_pools(&fleet, &sets, &mut pools);
        }
    });
}

/// Starts, redirects and stops each pool's discovery to match the config.
fn follow_pools(fleet: &Arc<Fleet>, sets: &Sets, pools: &mut BTreeMap<String, Followed>) {
    let (plan, mut old) = (fleet.plan(), std::mem::take(pools));
    for pool in &plan.config.pools {
        let Some(config) = &pool.discovery else { continue };
        let followed = old.remove(&pool.name).inspect(|followed| followed.configure(config));
        let start = || Followed::start(fleet.clone(), sets.clone(), pool.name.clone(), config);
        pools.insert(pool.name.clone(), followed.unwrap_or_else(start));
    }
    for name in old.into_keys() {
        fleet.forget_members(&name);
    }
    sets.retain(|name| pools.contains_key(name));
}
