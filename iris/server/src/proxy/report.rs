//! Counting and logging a request or relayed connection that has ended.

use std::time::SystemTime;

use iris_wire::grpc::Status;
use iris_wire::http::RequestHead;
use tracing::debug;

use super::context::Context;
use super::reason::{Outcome, Reason};
use crate::net;
use crate::telemetry::{AccessLogLine, timestamp};

/// `head` is `None` for a connection, and for a request that could not be read.
pub fn report(ctx: &Context<'_>, head: Option<&RequestHead>, outcome: Outcome) {
    let seconds = (net::now() - ctx.log.started).as_secs_f64();
    let label = outcome.unwrap_or_else(Reason::label);
    debug!(id = %ctx.id, status = ctx.log.status.get(), reason = label, "finished");

    count(ctx, outcome.err(), seconds);
    if ctx.config().log.access.is_some() {
        write_access_log(ctx, head, label, seconds);
    }
}

fn count(ctx: &Context<'_>, failure: Option<Reason>, seconds: f64) {
    if let Some(reason) = failure {
        ctx.server().telemetry.metrics.count_error(reason.label());
    }
    let Some((tenant, pool)) = ctx.log.tenant.get() else { return };
    let status = ctx.log.status.get();
    let is_error =
        status >= Some(500) || ctx.log.grpc_status.get().is_some_and(Status::is_server_error);
    tenant.usage.count(failure.map_or(is_error, Reason::fails_tenant));

    let metrics = &ctx.snapshot().pools[*pool].metrics;
    if let Some(status) = status {
        metrics.count_response(status, (!ctx.log.is_stream.get()).then_some(seconds));
    }
    if let attempts @ 2.. = ctx.log.attempts.get() {
        metrics.retries.inc_by(attempts as u64 - 1);
    }
}

fn write_access_log(ctx: &Context<'_>, head: Option<&RequestHead>, reason: &str, seconds: f64) {
    let log = &ctx.log;
    let pools = &ctx.snapshot().pools;
    let worker = log.worker.get();
    let pool = worker.map(|worker| worker.pool).or(log.tenant.get().map(|&(_, pool)| pool));
    let worker = worker.map(|worker| &pools[worker.pool].routing.workers()[worker.number]);
    let id = head.map(|_| String::from_utf8_lossy(ctx.id.as_bytes()));
    let host = head.map(|head| String::from_utf8_lossy(head.authority()));
    let server_name = ctx.connection.server_name.as_deref().map(|name| name.as_str());
    let rule = log.rule.borrow();

    let line = AccessLogLine {
        time: timestamp(SystemTime::now()),
        client: &ctx.connection.peer_ip,
        protocol: log.protocol,
        id: id.as_deref(),
        method: head.map(RequestHead::method),
        host: host.as_deref().or(server_name),
        path: head.map(RequestHead::path),
        status: log.status.get(),
        grpc_status: log.grpc_status.get().map(|status| status.0),
        tenant: log.tenant_name(),
        pool: pool.map(|pool| pools[pool].config.name.as_str()),
        layer: worker.map(|worker| worker.layer()),
        worker: worker.map(|worker| worker.id()),
        attempts: log.attempts.get(),
        reason,
        rule: rule.as_deref(),
        bytes_in: log.bytes_in.get(),
        bytes_out: log.bytes_out.get(),
        duration_ms: (seconds * 1e6).round() / 1e3,
    };
    ctx.server().telemetry.access_log.write(&line, ctx.config().log.format);
}
