//! The tenant's own limits, which count over all its pools.

use tracing::debug;

use crate::proxy::context::{Context, RequestTenant};
use crate::proxy::reason::Reason;
use crate::proxy::tracker::Owner;

/// It comes before the body is asked for, so a refused client need not send one.
pub fn limit(ctx: &Context<'_>, tenant: &RequestTenant) -> Result<(), Reason> {
    limit_connections(ctx, tenant)?;
    tenant.state.admit(tenant.limits(), ctx.server().clock.now())?;
    debug!(id = %ctx.id, "within the tenant's limits");
    Ok(())
}

/// Counts the connection against the tenant. At its limit, its own idle connections make room.
pub fn limit_connections(ctx: &Context<'_>, tenant: &RequestTenant) -> Result<(), Reason> {
    let connection = ctx.connection;
    let permit = connection.permit.take().or_else(|| ctx.thread().permit());
    let mut held = ctx.permit.borrow_mut();
    let permit = held.insert(permit.ok_or(Reason::ConnectionLimit)?);

    // It must not be evicted to make room for itself.
    connection.handle.set_owner(Owner::Nobody);
    let serial = tenant.state.serial();
    let mut assign = |leaving| permit.assign(&tenant.state, tenant.limits(), leaving);
    if !assign(0) && !assign(ctx.thread().evict(Some(serial))) {
        return Err(Reason::TenantConnectionLimit);
    }
    // A proxy's connection carries other tenants too, so it is not one tenant's to evict.
    if !ctx.is_trusted() {
        connection.handle.set_owner(Owner::Tenant(serial));
    }
    Ok(())
}
