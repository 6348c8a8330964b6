//! Running a route's filters on the head.

use iris_policy::RequestFilter;
use iris_wire::http::RequestHead;
use tracing::debug;

use crate::proxy::context::Context;
use crate::proxy::reason::Stop;

pub fn filter(
    ctx: &Context<'_>,
    filters: &[RequestFilter],
    head: &mut RequestHead,
) -> Result<(), Stop> {
    for filter in filters {
        if let Some(response) = filter.apply(head)? {
            debug!(id = %ctx.id, ?filter, "a filter answers");
            return Err(Stop::Respond(response));
        }
    }
    Ok(())
}
