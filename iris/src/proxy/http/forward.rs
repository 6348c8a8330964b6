//! Getting a request answered by one of its tenant's workers, over as many attempts as are safe.

use std::future::poll_fn;

use http::StatusCode;
use iris_core::Failure;

use super::end::{Client, Fault};
use super::link::Link;
use super::outbound::Outbound;
use super::pump::{Answer, Broken, Progress, Pump, Upload};
use super::{head_limits, reply};
use crate::fleet::Security;
use crate::net::Timer;
use crate::proxy::reason::Reason;
use crate::proxy::record::Record;
use crate::proxy::relay::relay;
use crate::proxy::trip::Trip;

pub(super) struct Forward<'a, 'trip> {
    pub(super) client: &'a mut dyn Client,
    pub(super) request: &'a mut Outbound,
    pub(super) record: &'a mut Record,
    pub(super) timer: &'a mut Timer,
    /// The pool's position.
    pub(super) pool: usize,
    /// Filled if the client fails while its worker is still at work.
    pub(super) orphan: &'a mut Option<Box<Orphan<'trip>>>,
}

/// How an attempt failed.
enum Setback {
    Worker(Failure, Reason),
    /// The client failed before the worker answered.
    Orphaned(Reason, Box<Link>, Upload),
}

impl<'trip> Forward<'_, 'trip> {
    /// Once `record.status` is set, the client has a head and cannot be given another.
    pub(super) async fn run(&mut self, mut trip: Trip<'trip>) -> Result<(), Reason> {
        loop {
            match self.attempt(&mut trip).await {
                Ok(()) => return Ok(()),
                Err(Setback::Worker(failure, reason)) => {
                    trip = trip.retry(failure, reason, self.record)?;
                }
                Err(Setback::Orphaned(reason, link, upload)) => {
                    *self.orphan = Some(Box::new(Orphan { trip, link, upload }));
                    return Err(reason);
                }
            }
        }
    }

    async fn attempt(&mut self, trip: &mut Trip<'trip>) -> Result<(), Setback> {
        let (idle, worker) = (&trip.connection.local().idle_links, trip.lease.worker());
        let mut pooled = idle.take(self.pool, worker, !self.request.is_replayable());
        let mut so_far = Failure::Unsent;
        loop {
            let is_reused = pooled.is_some();
            let mut link = match pooled.take() {
                Some(link) => link,
                None => {
                    Box::pin(connect(trip)).await.map_err(|why| Setback::Worker(so_far, why))?
                }
            };
            let mut state = Progress::new(self.request);
            let broken = match self.pump(trip, &mut link, &mut state).await {
                Ok(answer) => return self.conclude(trip, link, answer, &state).await,
                Err(broken) => broken,
            };
            match state.answer {
                Some(answer) if state.committed => {
                    self.record.status = Some(answer.status.as_u16())
                }
                Some(_) => {
                    self.client.retract();
                    self.record.bytes_out = 0;
                }
                None => {}
            }

            let (failure, reason) = match broken {
                Broken::Client(reason) if state.answer.is_none() => {
                    return Err(Setback::Orphaned(reason, Box::new(link), state.upload));
                }
                Broken::Client(reason) => return Err(Setback::Worker(Failure::Final, reason)),
                Broken::Timeout(reason) => (Failure::Final, reason),
                Broken::Worker(Fault::Invalid(_)) => (Failure::Final, Reason::BadResponse),
                Broken::Worker(fault) => (self.reach(fault, &link, &state), Reason::WorkerClosed),
            };
            if failure != Failure::Unsent {
                so_far = failure;
            }
            // A worker may close an idle connection just as it is reused. That is no crash, and if
            // it was one, the fresh connection will show it.
            let was_silent = state.answer.is_none() && state.interim_heads == 0;
            if !(is_reused && was_silent && failure != Failure::Final) {
                trip.doubt_worker();
                return Err(Setback::Worker(so_far, reason));
            }
        }
    }

    async fn pump(
        &mut self,
        trip: &mut Trip<'trip>,
        link: &mut Link,
        state: &mut Progress,
    ) -> Result<Answer, Broken> {
        link.start(self.request).map_err(|fault| match fault {
            Fault::Invalid(error) => Broken::Client(Reason::BadRequest(error)),
            fault => Broken::Worker(fault),
        })?;
        if std::mem::take(&mut self.request.awaits_invitation) {
            reply::invite_body(self.client);
        }
        let Self { client, request, record, timer, .. } = self;
        let mut pump = Pump { client: *client, link, trip, request, record, timer, state };
        poll_fn(|cx| pump.poll(cx)).await
    }

    /// How far the request got before its connection broke.
    fn reach(&self, fault: Fault, link: &Link, state: &Progress) -> Failure {
        if state.consumed_body || state.committed {
            Failure::Final
        } else if state.answer.is_none() && (fault == Fault::Unprocessed || link.has_sent_nothing())
        {
            Failure::Unsent
        } else if self.request.is_idempotent {
            Failure::Replayable
        } else {
            Failure::Final
        }
    }

    async fn conclude(
        &mut self,
        trip: &Trip<'_>,
        mut link: Link,
        answer: Answer,
        state: &Progress,
    ) -> Result<(), Setback> {
        self.record.status = Some(answer.status.as_u16());
        if answer.status == StatusCode::SWITCHING_PROTOCOLS
            && let Some((client, worker)) = self.client.end().channel().zip(link.end().channel())
        {
            let relayed = Box::pin(relay(trip, client, worker, self.timer, self.record)).await;
            return relayed.map_err(|reason| Setback::Worker(Failure::Final, reason));
        }
        let config = &trip.pool.config;
        // A PROXY header describes one client for the life of the connection.
        let may_pool = config.proxy_protocol.is_none() && !config.timeouts.idle.is_zero();
        if may_pool && answer.keeps_alive && state.upload == Upload::Done && link.reset() {
            let idle = &trip.connection.local().idle_links;
            idle.put(self.pool, trip.lease.worker(), link, config.timeouts.idle);
        }
        Ok(())
    }
}

async fn connect(trip: &Trip<'_>) -> Result<Link, Reason> {
    let channel = trip.dial(Security::OfPool).await?;
    let limits = head_limits(&trip.connection.fleet().config.limits);
    Link::new(channel, trip.pool.config.protocol, limits).await.map_err(|_| Reason::ConnectFailed)
}

/// A request whose client has gone. The worker is still busy with it, so it keeps its slot.
pub(super) struct Orphan<'trip> {
    trip: Trip<'trip>,
    link: Box<Link>,
    upload: Upload,
}

impl Orphan<'_> {
    /// Waits until the worker answers, closes or runs out of time.
    pub(super) async fn wait_out(mut self: Box<Self>) {
        let limits = head_limits(&self.trip.connection.fleet().config.limits);
        let wait = self.trip.pool.config.timeouts.response;
        let answer = async {
            let mut is_due = self.upload == Upload::Done || self.link.cut_request_short().await;
            while is_due {
                let head =
                    poll_fn(|cx| self.link.poll_head(cx, limits, false, |r| Ok(r.is_interim())));
                is_due = head.await == Ok(true);
            }
        };
        let _ = tokio::time::timeout(wait, answer).await;
    }
}
