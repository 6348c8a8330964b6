//! Choosing what becomes of a request.

use iris_policy::{Action, Route};
use tracing::debug;

use crate::proxy::context::{Context, RequestTenant};

pub fn route<'a>(ctx: &'a Context<'_>, tenant: &RequestTenant) -> &'a Route {
    let route = ctx.config().routes.find(ctx.listener.position, tenant.pool);
    match route.action {
        Action::Proxy(pool) => {
            debug!(id = %ctx.id, pool = ctx.config().pools[pool].name, "routed to a pool");
        }
        Action::RedirectToHttps(port) => debug!(id = %ctx.id, port, "routed to a redirect"),
    }
    route
}
