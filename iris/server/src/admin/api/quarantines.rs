//! An operator's orders to quarantine and release a tenant.

use std::time::Duration;

use super::tenants::resolve;
use super::{Error, Query, TenantDetail, save, show_tenant};
use crate::state::Fleet;

const MAX_TERM: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn quarantine(fleet: &Fleet, name: &str, mut query: Query) -> Result<TenantDetail, Error> {
    let term = |text: &str| humantime::parse_duration(text).ok().filter(|term| *term <= MAX_TERM);
    let term = query.take("for", "a duration of up to a year, such as 30m", term)?;
    query.finish()?;
    let name = resolve(fleet, name)?;
    let (pool, terms) =
        (fleet.catalog.view().record(&name)?.and_then(|record| record.pool), fleet.terms_of(&name));
    fleet.order(|plan| {
        for position in plan.config.home_pools(pool.as_deref()) {
            let tenant = plan.tenant(&name, terms, position);
            let (pool, expires) = (&plan.pools[position], term.map(|term| fleet.now() + term));
            pool.routing.quarantine(&tenant.routing, expires);
            fleet.share_order(pool, &name, expires);
        }
    });
    save(fleet).and_then(|()| show_tenant(fleet, &name))
}

/// Releasing a tenant that is normal already is no error.
pub fn release(fleet: &Fleet, name: &str, query: Query) -> Result<TenantDetail, Error> {
    query.finish()?;
    let name = resolve(fleet, name)?;
    let own = fleet.catalog.view().record(&name)?.and_then(|record| record.pool);
    fleet.order(|plan| {
        let homes = plan.config.home_pools(own.as_deref());
        for (position, pool) in plan.pools.iter().enumerate() {
            let was_held = pool.accused(&name).is_some_and(|tenant| pool.routing.release(&tenant));
            // Another router may hold a tenant that is normal here.
            if was_held || homes.contains(&position) {
                fleet.share_release(pool, &name);
            }
        }
    });
    save(fleet).and_then(|()| show_tenant(fleet, &name))
}
