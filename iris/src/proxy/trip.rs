//! The way of a request or connection to a worker. Every protocol steers and retries through here.

use std::sync::atomic::Ordering::Relaxed;

use iris_core::{Failure, GaveUp, Lease, Probe, Work};

use super::connection::Connection;
use super::reason::Reason;
use super::record::Record;
use crate::fleet::{DialError, Pool, Security, Tenant};
use crate::net::Channel;
use crate::telemetry::Throttle;

pub(super) struct Trip<'a> {
    pub(super) connection: &'a Connection,
    pub(super) pool: &'a Pool,
    pub(super) lease: Lease<'a>,
}

impl<'a> Trip<'a> {
    pub(super) fn begin(
        connection: &'a Connection,
        tenant: &'a Tenant,
        work: Work,
        record: &mut Record,
    ) -> Result<Self, Reason> {
        let (fleet, rng) = (connection.fleet(), &mut connection.local().rng.borrow_mut());
        let pool = &fleet.pools[tenant.pool];
        let lease = pool.routing.route(&tenant.routing, work, fleet.now(), rng)?;
        Ok(Self { connection, pool, lease }.noted_in(record))
    }

    /// Moves on to another worker, or gives the reason that the client gets.
    pub(super) fn retry(
        self,
        failure: Failure,
        reason: Reason,
        record: &mut Record,
    ) -> Result<Self, Reason> {
        let now = self.connection.fleet().now();
        match self.lease.retry(failure, now, &mut self.connection.local().rng.borrow_mut()) {
            Ok(lease) => Ok(Self { lease, ..self }.noted_in(record)),
            Err(GaveUp::Refused(refusal)) if reason == Reason::ConnectFailed => Err(refusal.into()),
            Err(_) => Err(reason),
        }
    }

    /// Opens a new connection to the leased worker, and draws the conclusions if that fails.
    pub(super) async fn dial(&self, security: Security) -> Result<Channel, Reason> {
        static EXHAUSTED: Throttle = Throttle::new();
        let (local, worker) = (self.connection.local(), self.lease.worker());
        let dial = || self.pool.dial(worker, || self.connection.origin(), security);
        let mut dialled = dial().await;
        if matches!(dialled, Err(DialError::Exhausted(_))) {
            local.idle_links.clear();
            local.evict();
            tokio::task::yield_now().await;
            dialled = dial().await;
        }
        dialled.map_err(|error| {
            let reason = match error {
                DialError::Exhausted(_) => {
                    if EXHAUSTED.allows() {
                        tracing::warn!(%error, "cannot connect to workers for now");
                    }
                    return Reason::RouterExhausted;
                }
                DialError::Refused => {
                    self.pool.record(worker, Probe::Refused, &error.to_string(), local.fleet.now());
                    Reason::ConnectFailed
                }
                DialError::Busy | DialError::Other(_) => Reason::ConnectFailed,
                DialError::TimedOut | DialError::HandshakeTimedOut => Reason::ConnectTimeout,
                DialError::Dns(_) => Reason::DnsFailed,
                DialError::Tls(_) => Reason::WorkerTlsFailed,
            };
            self.doubt_worker();
            reason
        })
    }

    pub(super) fn doubt_worker(&self) {
        self.pool.doubt(self.lease.worker());
    }

    fn noted_in(self, record: &mut Record) -> Self {
        record.worker = Some(self.lease.worker());
        record.attempts = self.lease.attempt();
        self.pool.endpoints[self.lease.worker()].attempts.fetch_add(1, Relaxed);
        self
    }
}
