//! The way of one request, in either HTTP version.

use iris_policy::{Action, redirect_to_https};
use iris_wire::http::Version;

use super::action::proxy;
use super::connection::Connection;
use super::context::Context;
use super::reason::{Reason, Stop};
use super::report::report;
use super::request::Request;
use super::response::ResponseWriter;
use super::stage::{filter, guard, identify, limit, read_body, route};
use super::stream::Downstream;
use crate::net::Timer;

/// HTTP/1 and HTTP/2 both call this, once for each request.
pub async fn serve(
    request: &mut Request,
    client: &mut dyn Downstream,
    connection: &Connection,
    timer: &mut Timer,
) {
    let mut ctx = Context::for_request(connection, &request.head);
    let mut response = ResponseWriter::new(client, timer, Some(&request.head));

    let ending = run(&mut ctx, request, &mut response).await;
    let outcome = response.finish(&ctx, ending).await;
    report(&ctx, Some(&request.head), outcome);
}

async fn run(
    ctx: &mut Context<'_>,
    request: &mut Request,
    response: &mut ResponseWriter<'_>,
) -> Result<(), Stop> {
    let tenant = identify(ctx, &request.head).await?;
    let inspector = guard(ctx, &tenant, &request.head)?;
    limit(ctx, &tenant)?;
    let route = route(ctx, &tenant);
    read_body(ctx, &tenant, route, request, &inspector, response).await?;
    filter(ctx, &route.request_filters, &mut request.head)?;

    match route.action {
        Action::Proxy(pool) => Ok(proxy(ctx, &tenant, pool, request, &inspector, response).await?),
        Action::RedirectToHttps(port) => {
            let host = ctx.host(&request.head);
            Err(Stop::Respond(redirect_to_https(host, port, request.head.target())?))
        }
    }
}

/// Answers a request whose head could not be read.
pub async fn refuse(
    reason: Reason,
    version: Version,
    client: &mut dyn Downstream,
    connection: &Connection,
    timer: &mut Timer,
) {
    let ctx = Context::new(connection, version.name());
    let outcome = ResponseWriter::new(client, timer, None).finish(&ctx, Err(reason.into())).await;
    report(&ctx, None, outcome);
}
