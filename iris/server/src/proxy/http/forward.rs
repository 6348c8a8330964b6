//! Getting a request answered by one of its tenant's workers, over as many attempts as are safe.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use http::StatusCode;
use iris_core::{Detached, Failure, Work};

use super::end::{Client, Departure, Fault};
use super::link::Link;
use super::orphan::{Ending, Orphan};
use super::outbound::Outbound;
use super::progress::{Answer, Progress, Upload};
use super::pump::{Broken, Pump};
use super::{head_limits, reply};
use crate::net::Timer;
use crate::proxy::call::Call;
use crate::proxy::reason::Reason;
use crate::proxy::record::Record;
use crate::proxy::relay::relay;
use crate::proxy::trip::Trip;
use crate::state::{ConnectionPermit, Opener, Security, Tenant};

/// Well beyond the first window of a new connection.
const LARGE_RESPONSE: u64 = 256 * 1024;

pub(super) struct Forward<'a> {
    pub(super) call: &'a Call,
    pub(super) client: &'a mut dyn Client,
    pub(super) request: &'a mut Outbound,
    pub(super) record: &'a mut Record,
    pub(super) timer: &'a mut Timer,
    pub(super) permit: Option<&'a ConnectionPermit>,
}

/// How an attempt failed.
enum Setback {
    /// The worker's connection failed, which another attempt may mend.
    Transport(Failure, Reason),
    /// The trip has moved to another worker already.
    Hedged,
    /// The client failed before the worker answered.
    Orphaned(Reason, Link, Progress),
    Final(Reason),
}

impl<'a> Forward<'a> {
    /// Once `record.status` is set, the client has a head and cannot be given another.
    pub(super) async fn run(&mut self, tenant: Arc<Tenant>) -> Result<(), Reason> {
        let gone = &mut |cx: &mut Context<'_>| has_left(self.client, cx);
        let mut trip = Trip::begin(self.call, tenant, Work::Request, self.record, gone).await?;
        loop {
            match self.attempt(&mut trip).await {
                Ok(()) => return Ok(()),
                Err(Setback::Final(reason)) => return Err(reason),
                Err(Setback::Hedged) => {}
                Err(Setback::Transport(failure, reason)) => {
                    let gone = &mut |cx: &mut Context<'_>| has_left(self.client, cx);
                    trip = Box::pin(trip.retry((failure, reason), self.record, gone)).await?;
                }
                Err(Setback::Orphaned(reason, link, state)) => {
                    let (pool, permit) =
                        (trip.pool_position(), self.permit.map(ConnectionPermit::force_clone));
                    self.abandon(pool, trip.lease.detach(), link, &state, permit);
                    return Err(reason);
                }
            }
        }
    }

    async fn attempt(&mut self, trip: &mut Trip<'a>) -> Result<(), Setback> {
        let pool = trip.pool_position();
        let mut pooled = trip.reuse().take(trip.lease.worker(), !self.request.is_replayable());
        // Set once the request may have reached this worker.
        let mut so_far = None;
        loop {
            let is_reused = pooled.is_some();
            let mut link = match pooled.take() {
                Some(link) => link,
                None => (Box::pin(connect(trip)).await)
                    .map_err(|(failure, why)| Setback::Transport(so_far.unwrap_or(failure), why))?,
            };
            let mut state =
                Progress::new(self.request, trip.lease.sent(trip.now(), self.request.is_whole));
            let broken = match self.pump(trip, &mut link, &mut state).await {
                Ok(answer) => return self.conclude(trip, link, answer, &state, is_reused).await,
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

            let fault = match broken {
                Broken::Client(reason) if state.answer.is_none() => {
                    return Err(Setback::Orphaned(reason, link, state));
                }
                Broken::Client(reason) => return Err(Setback::Final(reason)),
                Broken::Hedged(lease) => {
                    self.abandon(pool, *lease, link, &state, None);
                    return Err(Setback::Hedged);
                }
                Broken::Timeout(reason) => return Err(give_up_on(trip, reason)),
                Broken::Worker(Fault::Invalid(_)) => {
                    return Err(give_up_on(trip, Reason::BadResponse));
                }
                Broken::Worker(fault) => fault,
            };
            let failure = self.reach(fault, &link, &state);
            so_far = Some(failure).filter(|&failure| failure != Failure::Unsent).or(so_far);
            // A worker may close an idle connection just as it is reused. That is no crash, and if
            // it was one, the fresh connection will show it.
            let was_silent = state.answer.is_none() && state.interim_heads == 0;
            if !(is_reused && was_silent && failure != Failure::Final) {
                trip.request_probe();
                return Err(Setback::Transport(so_far.unwrap_or(failure), Reason::WorkerClosed));
            }
        }
    }

    async fn pump(
        &mut self,
        trip: &mut Trip<'a>,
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
        trip: &mut Trip<'_>,
        mut link: Link,
        answer: Answer,
        state: &Progress,
        was_reused: bool,
    ) -> Result<(), Setback> {
        self.record.status = Some(answer.status.as_u16());
        if answer.status == StatusCode::SWITCHING_PROTOCOLS
            && let Some((client, worker)) = self.client.end().channel().zip(link.end().channel())
        {
            return Box::pin(relay(trip, client, worker, self.timer, self.record))
                .await
                .map_err(Setback::Final);
        }
        trip.lease.finished(trip.now());
        if self.record.bytes_out >= LARGE_RESPONSE {
            trip.endpoint().sends_bulk.store(true, Relaxed);
        }
        // An idle connection draws its tenant's next request, which a failing worker must not.
        let is_wanted = answer.keeps_alive && !answer.status.is_server_error();
        match state.upload {
            Upload::Done if is_wanted => {
                trip.reuse().release(trip.lease.worker(), link, self.request, was_reused);
            }
            Upload::Done => link.close(trip.endpoint()),
            // The worker must see where the body was cut, after all that came before.
            _ => drop(link),
        }
        Ok(())
    }

    fn abandon(
        &self,
        pool: usize,
        lease: Detached,
        mut link: Link,
        state: &Progress,
        permit: Option<ConnectionPermit>,
    ) {
        let (was_sent_whole, is_http2) =
            (state.upload == Upload::Done, link.end().channel().is_none());
        let ending = match is_http2 && (self.request.is_grpc || !was_sent_whole) {
            true => Ending::Cancel(state.overdue_after),
            false => Ending::Await { link, was_sent_whole },
        };
        let orphan = Orphan { pool, lease, ending, permit };
        orphan.wait_out(self.call.local().server.clone(), self.call.snapshot().clone());
    }
}

fn give_up_on(trip: &Trip<'_>, reason: Reason) -> Setback {
    trip.request_probe();
    Setback::Final(reason)
}

fn has_left(client: &mut dyn Client, cx: &mut Context<'_>) -> Poll<()> {
    match client.poll_departure(cx) {
        Poll::Ready(Departure::Left) => Poll::Ready(()),
        _ => Poll::Pending,
    }
}

async fn connect(trip: &Trip<'_>) -> Result<Link, (Failure, Reason)> {
    let local = trip.call.local();
    local.idle_links.make_room(&local.server, trip.pool, trip.lease.worker()).await;

    let channel = trip.dial(Security::OfPool, Opener::Router).await?;
    let limits = head_limits(&trip.call.snapshot().config.limits);
    let link = Link::new(channel, trip.endpoint(), trip.pool.config.protocol, limits).await;
    link.map_err(|_| (Failure::Unsent, Reason::ConnectFailed))
}
