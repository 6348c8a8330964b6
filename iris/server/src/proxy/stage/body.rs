//! Reading a small body before a worker is chosen: a slow client then holds no slot, and the request
//! can be sent again.

use std::future::poll_fn;
use std::task::Poll;

use iris_config::WorkerProtocol;
use iris_policy::{Action, Route};
use iris_wire::http::{Framing, Version};
use tracing::debug;

use crate::proxy::context::Context;
use crate::proxy::reason::Reason;
use crate::proxy::request::Request;
use crate::proxy::response::ResponseWriter;
use crate::proxy::rules::BodyInspector;

/// Nothing is read for a request that goes to no worker.
pub async fn read_body(
    ctx: &Context<'_>,
    route: &Route,
    request: &mut Request,
    inspector: &BodyInspector,
    response: &mut ResponseWriter<'_>,
) -> Result<(), Reason> {
    let (Action::Proxy(pool), false) = (route.action, request.is_whole) else { return Ok(()) };
    request.is_duplex = ctx.config().pools[pool].protocol == WorkerProtocol::Http2
        && request.head.version == Version::Http2
        && request.framing == Framing::Chunked;

    let limit = ctx.config().limits.body_buffer;
    if limit == 0 || matches!(request.framing, Framing::Sized(size) if size > limit as u64) {
        debug!(id = %ctx.id, "the body is too large to buffer, and will be streamed");
        return Ok(());
    }

    response.send_continue();
    let buffered = buffer(ctx, request, response).await;
    response.set_stalled(false);
    buffered?;
    debug!(id = %ctx.id, bytes = request.body.len(), whole = request.is_whole, "buffered the body");
    inspector.inspect(ctx, request.body.len())
}

/// Of a duplex request, it takes only what has already arrived.
fn buffer(
    ctx: &Context<'_>,
    request: &mut Request,
    response: &mut ResponseWriter<'_>,
) -> impl Future<Output = Result<(), Reason>> {
    let config = ctx.config();
    let mut moved = true;
    let mut is_stalled = false;
    poll_fn(move |cx| {
        while let Poll::Ready(frame) = response.poll_request_body(cx) {
            request.buffer(frame?, config.tenancy.header());
            if request.is_whole || request.body.len() > config.limits.body_buffer {
                return Poll::Ready(Ok(()));
            }
            moved = true;
        }
        if request.is_duplex {
            return Poll::Ready(Ok(()));
        }

        // A `100 Continue` may be queued.
        let _ = response.poll_flush(cx, &mut false)?;
        if !std::mem::replace(&mut is_stalled, true) {
            response.set_stalled(true);
        }
        if std::mem::take(&mut moved) {
            response.timer.set(config.timeouts.body);
        }
        response.timer.poll(cx).map(|()| Err(Reason::ClientTimeout))
    })
}
