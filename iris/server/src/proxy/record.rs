//! What became of one request or relayed connection, for metrics and the access log.

use std::sync::Arc;
use std::time::SystemTime;

use tokio::time::Instant;

use super::call::Call;
use super::reason::Reason;
use crate::net;
use crate::state::Tenant;
use crate::telemetry::{AccessLogLine, timestamp};

pub(super) struct Record {
    pub(super) started: Instant,
    pub(super) protocol: &'static str,
    /// Kept only if there is an access log.
    pub(super) request: Option<Box<RequestLine>>,
    pub(super) tenant: Option<Arc<Tenant>>,
    /// The position of the tenant's own pool.
    pub(super) pool: usize,
    /// The last one tried, as the positions of its pool and of itself.
    pub(super) worker: Option<(usize, usize)>,
    /// The last rule that matched.
    pub(super) rule: Option<Arc<str>>,
    pub(super) attempts: usize,
    pub(super) status: Option<u16>,
    pub(super) bytes_in: u64,
    pub(super) bytes_out: u64,
}

pub(super) struct RequestLine {
    pub(super) id: String,
    pub(super) method: String,
    pub(super) host: String,
    /// Without the query, which often holds secrets.
    pub(super) path: String,
}

impl Record {
    pub(super) fn new(protocol: &'static str) -> Self {
        Self {
            started: net::now(),
            protocol,
            request: None,
            tenant: None,
            pool: 0,
            worker: None,
            rule: None,
            attempts: 0,
            status: None,
            bytes_in: 0,
            bytes_out: 0,
        }
    }

    pub(super) fn report(&self, call: &Call, outcome: Result<(), Reason>) {
        let (server, reason) = (call.server(), outcome.err());
        let seconds = (net::now() - self.started).as_secs_f64();
        if let Some(reason) = reason.filter(|reason| reason.is_error()) {
            server.metrics.count_error(reason.label());
        }
        if let Some(tenant) = &self.tenant {
            tenant.usage.count(reason.map_or(self.status >= Some(500), Reason::fails_tenant));
            let metrics = &call.snapshot().pools[self.pool].metrics;
            if let Some(status) = self.status {
                metrics.count_response(status, seconds);
            }
            if self.attempts > 1 {
                metrics.retries.inc_by(self.attempts as u64 - 1);
            }
        }
        if call.snapshot().config.log.access.is_some() {
            self.log(call, reason.map_or("ok", Reason::label), seconds);
        }
    }

    fn log(&self, call: &Call, reason: &str, seconds: f64) {
        let (pools, request) = (&call.snapshot().pools, self.request.as_deref());
        let worker = self.worker.map(|(pool, worker)| (&pools[pool], worker));
        let pool = worker.map(|(pool, _)| pool).or(self.tenant.as_ref().map(|_| &pools[self.pool]));
        let server_name = call.server_name.as_deref().map(|name| name.as_str());
        let entry = AccessLogLine {
            time: timestamp(SystemTime::now()),
            client: &call.peer_ip,
            protocol: self.protocol,
            id: request.map(|request| request.id.as_str()),
            method: request.map(|request| request.method.as_str()),
            host: request.map(|request| request.host.as_str()).or(server_name),
            path: request.map(|request| request.path.as_str()),
            status: self.status,
            tenant: self.tenant.as_ref().map(|tenant| &**tenant.name()),
            pool: pool.map(|pool| pool.config.name.as_str()),
            layer: worker.map(|(pool, worker)| pool.routing.workers()[worker].layer()),
            worker: worker.map(|(pool, worker)| pool.routing.workers()[worker].id()),
            attempts: self.attempts,
            reason,
            rule: self.rule.as_deref(),
            bytes_in: self.bytes_in,
            bytes_out: self.bytes_out,
            duration_ms: (seconds * 1e6).round() / 1e3,
        };
        call.server().access_log.write(&entry, call.snapshot().config.log.format);
    }
}
