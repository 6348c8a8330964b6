//! One attempt: the request flows to a worker while its response flows back.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::StatusCode;
use iris_config::Config;
use iris_core::Detached;
use iris_wire::http::{Error, Framing, Response, forwardable_trailers};
use iris_wire::load_report;

use super::bulk::Bulk;
use super::end::{Client, Departure, End, Fault, Piece};
use super::head_limits;
use super::link::Link;
use super::outbound::Outbound;
use super::progress::{Answer, Progress, Upload};
use crate::net::{BUFFER_SIZE, Timer};
use crate::proxy::reason::Reason;
use crate::proxy::record::Record;
use crate::proxy::trip::Trip;

/// Pieces moved before other connections get the thread. One read can hold thousands of tiny chunks.
const TURNS: usize = 64;

/// How long the start of a short response waits for its rest. Until the client has seen some of
/// it, a worker that dies between head and body still allows a retry.
const HOLD: Duration = Duration::from_millis(20);

/// A client that has closed its side may be reading or gone, and only a write can tell. An
/// open-ended response that stays silent this long is taken to have lost its client.
const HALF_CLOSED_SILENCE: Duration = Duration::from_secs(2);

const MAX_INTERIM_HEADS: u8 = 16;

/// Room for a head on top of `limits.body_buffer`.
const HEAD_ROOM: usize = 16 * 1024;

pub(super) enum Broken {
    Client(Reason),
    Worker(Fault),
    Timeout(Reason),
    /// It was overdue, and the trip has moved on. This is the old lease.
    Hedged(Box<Detached>),
}

/// What to do when a wait runs out.
enum Expiry {
    StopHolding,
    TryHedge,
    Fail(Broken),
}

pub(super) struct Pump<'a, 'trip> {
    pub(super) client: &'a mut dyn Client,
    pub(super) link: &'a mut Link,
    pub(super) trip: &'a mut Trip<'trip>,
    pub(super) request: &'a Outbound,
    pub(super) record: &'a mut Record,
    pub(super) timer: &'a mut Timer,
    pub(super) state: &'a mut Progress,
}

enum Step {
    Moved,
    Stuck,
    Finished(Answer),
}

impl<'trip> Pump<'_, 'trip> {
    /// Ready once the worker has sent its whole response, some of which may still be queued.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Answer, Broken>> {
        for _ in 0..TURNS {
            let uploaded = self.upload(cx)?;
            match self.download(cx)? {
                Step::Finished(answer) => return Poll::Ready(Ok(answer)),
                Step::Stuck if !uploaded => ready!(self.poll_wait(cx))?,
                Step::Stuck | Step::Moved => self.state.moved = true,
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn config(&self) -> &'trip Config {
        &self.trip.call.snapshot().config
    }

    /// Whether there may be more to do at once.
    fn upload(&mut self, cx: &mut Context<'_>) -> Result<bool, Broken> {
        if matches!(self.state.upload, Upload::Done | Upload::Refused) {
            return Ok(false);
        }
        let bulk = Bulk::between(self.client.end(), self.link.end());
        let room = bulk.map_or(BUFFER_SIZE, |bulk| bulk.room(BUFFER_SIZE));
        let has_room = self.link.end().queued() < room;
        if self.state.upload == Upload::Reading
            && has_room
            && let Poll::Ready(taken) = self.poll_client(cx)
        {
            self.state.consumed_body = true;
            return taken.map(|()| true).map_err(Broken::Client);
        }
        let (state, worker) = (&mut *self.state, self.link.end());
        let flushed = flush(worker, cx, &mut state.moved);
        state.worker_blocked = flushed.is_pending();
        match flushed {
            Poll::Ready(Err(_)) => state.upload = Upload::Refused,
            Poll::Ready(Ok(())) if state.upload == Upload::Flushing => state.upload = Upload::Done,
            _ => {}
        }
        Ok(state.upload == Upload::Reading && !has_room && worker.queued() < room)
    }

    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Reason>> {
        let tenant_header = self.config().tenancy.header();
        let (watch, worker) = (&self.request.size_watch, self.link.end());
        // What is queued leaves only with the next flush, so a rule can still stop it.
        let size = match Bulk::between(self.client.end(), worker) {
            Some(bulk) => ready!(bulk.poll_move(cx)).map_err(Fault::of_client)?,
            None => match ready!(self.client.end().poll_body(cx)).map_err(Fault::of_client)? {
                Piece::Data(data) => {
                    worker.send_data(data);
                    data.len()
                }
                Piece::End(trailers) => {
                    worker.send_end(trailers.map(|t| forwardable_trailers(t, tenant_header)));
                    self.state.upload = Upload::Flushing;
                    return Poll::Ready(Ok(()));
                }
            },
        };
        Poll::Ready(watch.count(size, self.trip.call, self.record))
    }

    fn download(&mut self, cx: &mut Context<'_>) -> Result<Step, Broken> {
        let room = self.config().limits.body_buffer + HEAD_ROOM;
        let room =
            Bulk::between(self.link.end(), self.client.end()).map_or(room, |bulk| bulk.room(room));
        let has_room = self.client.end().queued() < room;
        if has_room && let Poll::Ready(step) = self.poll_worker(cx) {
            return step.map_err(Broken::Worker);
        }
        let (state, client) = (&mut *self.state, self.client.end());
        if state.holding && has_room {
            return Ok(Step::Stuck);
        }
        (state.committed, state.holding) = (state.answer.is_some(), false);
        let flushed = flush(client, cx, &mut state.moved);
        state.client_blocked =
            flushed.map_err(|_| Broken::Client(Reason::ClientLeft))?.is_pending();
        Ok(if !has_room && client.queued() < room { Step::Moved } else { Step::Stuck })
    }

    fn poll_worker(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, Fault>> {
        let Some(answer) = self.state.answer else { return self.poll_head(cx) };
        if let Some(bulk) = Bulk::between(self.link.end(), self.client.end()) {
            self.record.bytes_out += ready!(bulk.poll_move(cx))? as u64;
            self.trip.note_life();
            return Poll::Ready(Ok(Step::Moved));
        }
        // A worker that refuses a body without reading it closes with a reset. Its refusal is whole.
        let is_refusal = answer.status.is_client_error() && !self.request.framing.is_empty();
        let reset_ends = is_refusal
            && answer.framing == Framing::UntilClose
            && self.link.end().channel().is_some();
        let piece = match ready!(self.link.end().poll_body(cx)) {
            Err(Fault::Closed) if reset_ends => Piece::End(None),
            piece => piece?,
        };
        Poll::Ready(Ok(match piece {
            Piece::Data(_) if answer.framing == Framing::Empty => Step::Moved,
            Piece::Data(data) => {
                self.trip.note_life();
                self.record.bytes_out += data.len() as u64;
                self.client.end().send_data(data);
                Step::Moved
            }
            Piece::End(trailers) => {
                self.trip.report_load(trailers.as_ref().and_then(load_report::utilization_in));
                self.client.end().send_end(trailers.map(|t| forwardable_trailers(t, None)));
                Step::Finished(answer)
            }
        }))
    }

    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, Fault>> {
        let (limits, request, client) = (&self.config().limits, self.request, &mut *self.client);
        let pass_on = |response: &Response<'_>| {
            if response.switches_protocols() && !request.asks_upgrade {
                return Err(Error::Malformed("a switch of protocols that nobody asked for"));
            }
            // The router has answered the client's Expect itself.
            if response.status != StatusCode::CONTINUE {
                client.send_head(response)?;
            }
            let &Response { status, keeps_alive, framing, is_event_stream, .. } = response;
            let utilization = response.utilization();
            let answer = Answer { status, keeps_alive, framing, is_event_stream, utilization };
            Ok((!response.is_interim()).then_some(answer))
        };
        let head = self.link.poll_head(cx, head_limits(limits), request.is_head, pass_on);
        let Some(answer) = ready!(head)? else {
            self.state.interim_heads += 1;
            if self.state.interim_heads > MAX_INTERIM_HEADS {
                return Poll::Ready(Err(Error::Malformed("too many interim responses").into()));
            }
            return Poll::Ready(Ok(Step::Moved));
        };

        self.state.answer = Some(answer);
        (self.state.patience, self.state.waited) = (None, Duration::ZERO);
        self.trip.note_answer(!answer.status.is_server_error());
        self.trip.report_load(answer.utilization);
        self.trip.note_life();
        if answer.status == StatusCode::SWITCHING_PROTOCOLS {
            self.trip.lease.become_stream();
            return Poll::Ready(Ok(Step::Finished(answer)));
        }
        if answer.is_event_stream {
            self.trip.lease.become_stream();
        } else if let Framing::Sized(size) = answer.framing {
            self.state.holding = request.is_replayable() && size <= limits.body_buffer as u64;
        }
        Poll::Ready(Ok(Step::Moved))
    }

    /// Nothing can move. Ready if that has changed, or if the wait is over.
    fn poll_wait(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        if !self.state.half_closed {
            match self.client.poll_departure(cx) {
                Poll::Ready(Departure::Left) => {
                    return Poll::Ready(Err(Broken::Client(Reason::ClientLeft)));
                }
                Poll::Ready(Departure::HalfClosed) => {
                    (self.state.half_closed, self.state.moved) = (true, true);
                }
                Poll::Pending => {}
            }
        }
        let (wait, expiry) = self.wait();
        if std::mem::take(&mut self.state.moved) {
            self.timer.set(wait);
        }
        ready!(self.timer.poll(cx));
        self.state.moved = true;
        match expiry {
            Expiry::Fail(broken) => return Poll::Ready(Err(broken)),
            Expiry::StopHolding => self.state.holding = false,
            Expiry::TryHedge => {
                if let Some(abandoned) = self.trip.hedge(self.record) {
                    return Poll::Ready(Err(Broken::Hedged(Box::new(abandoned))));
                }
                self.state.waited += wait;
                self.state.patience = Some(self.state.waited / 4);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// How long the present silence may last, and what follows if it does.
    fn wait(&self) -> (Duration, Expiry) {
        let (state, pool) = (&*self.state, &self.trip.pool.config.timeouts);
        let is_open_ended = (state.answer)
            .is_some_and(|answer| matches!(answer.framing, Framing::Chunked | Framing::UntilClose));
        let awaits_body = state.upload == Upload::Reading && !state.worker_blocked;
        let left = pool.response.saturating_sub(state.waited);
        let (wait, broken) = if state.holding {
            return (HOLD, Expiry::StopHolding);
        } else if is_open_ended && state.half_closed && !state.client_blocked {
            (HALF_CLOSED_SILENCE, Broken::Client(Reason::ClientLeft))
        } else if !state.client_blocked
            && (is_open_ended || (awaits_body && self.request.is_duplex))
        {
            (pool.stream, Broken::Timeout(Reason::StreamTimeout))
        } else if state.client_blocked || awaits_body {
            (self.config().timeouts.body, Broken::Client(Reason::ClientTimeout))
        } else if let Some(patience) = state.patience.filter(|&patience| patience < left) {
            return (patience, Expiry::TryHedge);
        } else {
            (left, Broken::Timeout(Reason::WorkerTimeout))
        };
        (wait, Expiry::Fail(broken))
    }
}

/// A partial write counts as progress.
pub(super) fn flush(
    end: &mut dyn End,
    cx: &mut Context<'_>,
    moved: &mut bool,
) -> Poll<Result<(), Fault>> {
    let before = end.queued();
    let flushed = end.poll_flush(cx);
    *moved |= end.queued() < before;
    flushed
}
