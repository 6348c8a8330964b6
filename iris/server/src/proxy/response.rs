//! The one way out to an HTTP client, for a worker's response and for the router's own.

use std::cell::Cell;
use std::future::poll_fn;
use std::ops::RangeInclusive;
use std::task::{self, Poll, ready};
use std::time::{SystemTime, UNIX_EPOCH};

use http::{HeaderMap, StatusCode};
use iris_policy::LocalResponse;
use iris_wire::http::{Error, Field, RequestHead, Response, Version};

use super::context::Context;
use super::reason::{OK, Outcome, Reason, Stop};
use super::spool::Backlog;
use super::stream::{BodyStream, Departure, Downstream, Frame, Splice, StreamError, flush};
use crate::net::{BufferedStream, Timer};

/// Spread, so that refused clients do not all come back at once.
const RETRY_AFTER_SECONDS: RangeInclusive<u8> = 1..=5;

type HttpDate = [u8; 29];

/// It alone holds the client, so the request's body is read through it too. Sending only queues.
pub struct ResponseWriter<'a> {
    client: &'a mut dyn Downstream,
    /// For every wait of this request.
    pub timer: &'a mut Timer,
    answers_head: bool,
    /// The client waits for a `100 Continue` that has not been sent yet.
    expects_continue: bool,
    /// Of the final head, once that is queued.
    status: Option<StatusCode>,
    /// The client may have seen some of the final response.
    is_committed: bool,
    /// The worker's response broke off, and trailers that say so are queued.
    is_ended_by_router: bool,
    body_size: u64,
    /// Once the client is found to be slow, the rest of the body passes through here.
    backlog: Option<Box<Backlog>>,
    /// The client has closed its side, and was sent something to show whether it still reads.
    is_presence_tested: bool,
}

impl<'a> ResponseWriter<'a> {
    pub fn new(
        client: &'a mut dyn Downstream,
        timer: &'a mut Timer,
        request: Option<&RequestHead>,
    ) -> Self {
        Self {
            client,
            timer,
            answers_head: request.is_some_and(RequestHead::is_head),
            expects_continue: request.is_some_and(|r| r.expects_continue && !r.framing.is_empty()),
            status: None,
            is_committed: false,
            is_ended_by_router: false,
            body_size: 0,
            backlog: None,
            is_presence_tested: false,
        }
    }

    /// Asks for the request's body, if the client waits for that.
    pub fn send_continue(&mut self) {
        if std::mem::take(&mut self.expects_continue) {
            let head = Response::new(StatusCode::CONTINUE, Version::Http11, &[], false);
            // A head without fields has nothing that could be invalid.
            let _ = head.and_then(|head| self.send_head(&head));
        }
    }

    /// For an interim or the final head.
    pub fn send_head(&mut self, head: &Response<'_>) -> Result<(), Error> {
        // RFC 9110 section 6.6.1.
        let needs_date = !head.has_date && !head.status.is_informational();
        let date = needs_date.then(date).flatten();
        self.client.send_head(head, date.as_ref().map(|date| &date[..]))?;
        if !head.is_interim() {
            self.status = Some(head.status);
        }
        Ok(())
    }

    pub fn send_data(&mut self, data: &[u8]) {
        self.body_size += data.len() as u64;
        match &mut self.backlog {
            Some(backlog) => backlog.push(data),
            None => self.client.stream().send_data(data),
        }
    }

    pub fn send_end(&mut self, trailers: Option<HeaderMap>) {
        match &mut self.backlog {
            Some(backlog) => backlog.end(trailers),
            None => self.client.stream().send_end(trailers),
        }
    }

    /// From now on, what the client is not ready for goes to disk.
    pub fn spool(&mut self, backlog: Backlog) {
        self.backlog = Some(Box::new(backlog));
    }

    /// Ends a response that broke off, for a protocol whose trailers carry its result.
    pub fn end_with_failure(&mut self, trailers: HeaderMap) {
        self.send_end(Some(trailers));
        self.is_ended_by_router = true;
    }

    /// Queues more of a worker's body without reading it. `None` if it has to be read.
    pub fn poll_splice(
        &mut self,
        worker: &mut dyn BodyStream,
        cx: &mut task::Context<'_>,
    ) -> Option<Poll<Result<(), StreamError>>> {
        if self.backlog.is_some() {
            return None;
        }
        let moved = Splice::between(worker, self.client.stream())?.poll_move(cx);
        Some(moved.map_ok(|size| self.body_size += size as u64))
    }

    /// Whether more of a worker's body may be taken, if `usual` bytes may be queued.
    pub fn has_room(&mut self, worker: &mut dyn BodyStream, usual: usize) -> bool {
        if let Some(backlog) = &self.backlog {
            return backlog.has_room();
        }
        let room = Splice::between(worker, self.client.stream())
            .map_or(usual, |splice| splice.room(usual));
        self.client.stream().queued() < room
    }

    /// Sets `moved` if any of the queue has left.
    pub fn poll_flush(
        &mut self,
        cx: &mut task::Context<'_>,
        moved: &mut bool,
    ) -> Poll<Result<(), Reason>> {
        self.is_committed = self.status.is_some();
        match &mut self.backlog {
            Some(backlog) => backlog.poll_flush(cx, self.client.stream(), moved),
            None => flush(self.client.stream(), cx, moved).map_err(|_| Reason::ClientLeft),
        }
    }

    pub fn is_committed(&self) -> bool {
        self.is_committed
    }

    pub fn body_size(&self) -> u64 {
        self.body_size
    }

    /// Takes back the final head and what followed it, unless the client may have seen some.
    pub fn retract(&mut self) {
        if !self.is_committed && self.status.take().is_some() {
            self.client.retract();
            self.body_size = 0;
        }
    }

    /// The client's connection, after a head that switches protocols.
    pub fn tunnel(&mut self) -> Option<(&mut BufferedStream, &mut Timer)> {
        Some((self.client.stream().channel()?, self.timer))
    }

    pub fn poll_request_body(
        &mut self,
        cx: &mut task::Context<'_>,
    ) -> Poll<Result<Frame<'_>, Reason>> {
        self.client.stream().poll_body(cx).map_err(StreamError::of_client)
    }

    /// A way to pass the request's body to a worker without reading it, if there is one.
    pub fn splice_request<'s>(&'s mut self, worker: &'s mut dyn BodyStream) -> Option<Splice<'s>> {
        Splice::between(self.client.stream(), worker)
    }

    pub fn poll_departure(&mut self, cx: &mut task::Context<'_>) -> Poll<Departure> {
        self.client.poll_departure(cx)
    }

    /// For a request that waits for a worker. A client that has closed its side may still be reading,
    /// so it is sent an interim response, which one that has gone answers with a reset.
    pub fn poll_gone(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        if let Departure::Left = ready!(self.poll_departure(cx)) {
            return Poll::Ready(());
        }
        if !std::mem::replace(&mut self.is_presence_tested, true) {
            self.expects_continue = true;
            self.send_continue();
        }
        let has_failed = matches!(self.poll_flush(cx, &mut false), Poll::Ready(Err(_)));
        let is_reset =
            self.client.stream().channel().is_some_and(|channel| channel.stream.is_reset());
        if has_failed || is_reset { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Whether the request waits for the client and holds no worker, so that it may be evicted.
    pub fn set_stalled(&mut self, is_stalled: bool) {
        self.client.set_stalled(is_stalled);
    }

    /// Sends what is left of a worker's response, or the router's own in its place. No slot is held
    /// meanwhile.
    pub async fn finish(&mut self, ctx: &Context<'_>, ending: Result<(), Stop>) -> Outcome {
        let (outcome, is_whole) = match ending {
            Ok(()) => (Ok(OK), true),
            Err(Stop::Respond(local)) => (Ok(local.label), self.respond(&local)),
            Err(Stop::Fail(reason)) => (Err(reason), self.fail(ctx, reason)),
        };
        ctx.log.status.set(self.status.map(|status| status.as_u16()));
        ctx.log.bytes_out.update(|relayed| relayed + self.body_size);
        if !is_whole {
            self.client.abort();
            return outcome;
        }

        self.client.complete();
        let mut moved = true;
        let flushed = poll_fn(|cx| self.poll_drain(ctx, cx, &mut moved)).await;
        if flushed.is_err() {
            self.client.abort();
        }
        outcome.and_then(|label| flushed.map(|()| label))
    }

    fn poll_drain(
        &mut self,
        ctx: &Context<'_>,
        cx: &mut task::Context<'_>,
        moved: &mut bool,
    ) -> Poll<Result<(), Reason>> {
        if let Poll::Ready(flushed) = self.poll_flush(cx, moved) {
            return Poll::Ready(flushed);
        }
        if std::mem::take(moved) {
            self.timer.set(ctx.config().timeouts.body);
            self.client.set_stalled(true);
        }
        ready!(self.timer.poll(cx));
        Poll::Ready(Err(Reason::ClientTimeout))
    }

    /// Like the two below, it returns whether a whole response is queued.
    #[cold]
    fn respond(&mut self, local: &LocalResponse) -> bool {
        let proxy_status = proxy_status("proxy_internal_response", local.label);
        let fields =
            [("Proxy-Status", Some(&*proxy_status)), ("Location", local.location.as_deref())];
        self.send_text(local.status, &fields, &(local.label.replace('_', " ") + "\n"))
    }

    #[cold]
    fn fail(&mut self, ctx: &Context<'_>, reason: Reason) -> bool {
        if self.status.is_some() || reason == Reason::ClientLeft {
            return self.is_ended_by_router;
        }
        if reason.closes_connection() {
            self.client.close_afterwards();
        }

        let proxy_status = proxy_status(reason.error_type(), reason.label());
        let wait = ctx.thread().rng.borrow_mut().u8(RETRY_AFTER_SECONDS).to_string();
        let fields = [
            ("Proxy-Status", Some(&*proxy_status)),
            ("Retry-After", matches!(reason.status(), 429 | 503).then_some(&*wait)),
            ("Cache-Control", Some("no-store")),
        ];
        let status = StatusCode::from_u16(reason.status()).unwrap_or(StatusCode::BAD_GATEWAY);
        self.send_text(status, &fields, &reason.explanation())
    }

    fn send_text(&mut self, status: StatusCode, more: &[(&str, Option<&str>)], text: &str) -> bool {
        self.client.discard_body();
        let length = text.len().to_string();
        let usual = [
            ("Content-Type", Some("text/plain; charset=utf-8")),
            ("Content-Length", Some(&*length)),
        ];
        let fields: Vec<_> = (usual.iter().chain(more))
            .filter_map(|&(name, value)| Some(Field { name, value: value?.as_bytes() }))
            .collect();
        let head = Response::new(status, Version::Http11, &fields, self.answers_head);
        if head.and_then(|head| self.send_head(&head)).is_err() {
            return false;
        }

        if !self.answers_head {
            self.send_data(text.as_bytes());
        }
        self.send_end(None);
        true
    }
}

/// RFC 9209.
fn proxy_status(error_type: &str, label: &str) -> String {
    format!("iris; error={error_type}; details=\"{label}\"")
}

fn date() -> Option<HttpDate> {
    thread_local! {
        static LAST: Cell<(u64, HttpDate)> = const { Cell::new((0, [0; 29])) };
    }
    let now = SystemTime::now();
    let second = now.duration_since(UNIX_EPOCH).ok()?.as_secs().max(1);
    if LAST.get().0 != second {
        LAST.set((second, httpdate::fmt_http_date(now).as_bytes().try_into().ok()?));
    }
    Some(LAST.get().1)
}
