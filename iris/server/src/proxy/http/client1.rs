//! A client's HTTP/1 connection: one request after another, all in the connection's own task.

use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use iris_wire::http::{Decoder, Error, Request, Response, Version, field_slots, may_complete_head};

use super::end::{Client, Departure, End};
use super::exchange::Exchange;
use super::http1::Http1End;
use super::{client2, head_limits, reply};
use crate::net::{self, BUFFER_SIZE, BufferedStream, Timer, boxed};
use crate::proxy::call::Call;
use crate::proxy::connection::Connection;
use crate::proxy::reason::Reason;
use crate::proxy::roster::Phase;
use crate::state::{Loaded, OwnedKey};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";

/// A closing connection is read from until the client has been silent for this long.
const LINGER_SILENCE: Duration = Duration::from_secs(2);

struct Http1Client {
    connection: Rc<Connection>,
    end: Http1End,
    version: Version,
    /// Whether the client asked to keep the connection, and whether it will be kept.
    wants_more: bool,
    keep_alive: bool,
    is_aborted: bool,
    is_responding: bool,
    /// How much of the outbox was there before the final head.
    before_head: usize,
}

enum Then {
    NextRequest,
    Http2,
    Close,
}

pub(in crate::proxy) fn serve(
    connection: Rc<Connection>,
    channel: BufferedStream,
) -> impl Future<Output = ()> {
    let mut timer = Timer::new(connection.timeouts().head);
    let mut client = Http1Client {
        connection,
        end: Http1End::new(channel),
        version: Version::Http11,
        wants_more: true,
        keep_alive: true,
        is_aborted: false,
        is_responding: false,
        before_head: 0,
    };
    async move {
        let mut is_first = true;
        while timer.race(|cx| client.poll_first_byte(cx)).await == Some(true) {
            match boxed(|| client.serve_request(&mut timer, is_first)).await {
                Then::NextRequest => is_first = false,
                Then::Http2 => {
                    return Box::pin(client2::serve(
                        client.connection.clone(),
                        &mut client.end.channel,
                        timer,
                    ))
                    .await;
                }
                Then::Close => return,
            }
            let now = net::now();
            client.connection.ticket.enter(Phase::Idle(now));
            timer.set_deadline(now + client.connection.timeouts().idle);
        }
    }
}

impl Http1Client {
    /// Whether a request has begun. Empty lines before it are not part of it (RFC 9112 section 2.2).
    fn poll_first_byte(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let channel = &mut self.end.channel;
        loop {
            let blank = channel.read_buf.bytes().iter().take_while(|b| b"\r\n".contains(b)).count();
            channel.read_buf.consume(blank);
            if !channel.read_buf.is_empty() {
                return Poll::Ready(true);
            }
            if !matches!(ready!(channel.poll_fill(cx)), Ok(1..)) {
                return Poll::Ready(false);
            }
        }
    }

    async fn serve_request(&mut self, timer: &mut Timer, is_first: bool) -> Then {
        let (mut seen, mut fetched, mut call) = (0, Vec::new(), None);
        let mut exchange = loop {
            // Whatever it has waited for, a request begins under the plan that is then in force.
            let call = &*call.insert(Call::begin(&self.connection));
            let failure = match self.parse_head(call, seen, &fetched) {
                Ok(Some(Ok(exchange))) => break exchange,
                Ok(Some(Err(wanted))) => {
                    self.connection.ticket.enter(Phase::Busy);
                    fetched.push(Box::pin(self.connection.server().catalog.fetch(wanted)).await);
                    seen = 0;
                    continue;
                }
                Ok(None) => match self.read_more_head(timer, &mut seen).await {
                    Some(true) => continue,
                    Some(false) => Reason::ClientLeft,
                    None => Reason::ClientTimeout,
                },
                Err(_) if is_first && self.opens_cleartext_http2() => return Then::Http2,
                Err(error) => Reason::BadRequest(error),
            };
            break Exchange::refused(call, Version::Http11, failure);
        };
        drop(fetched);
        self.connection.ticket.enter(Phase::Busy);
        self.is_responding = true;
        exchange.run(self, timer).await;
        self.is_responding = self.is_aborted;
        if self.keep_alive {
            return Then::NextRequest;
        }
        if !self.is_aborted {
            Box::pin(self.close(timer)).await;
        }
        Then::Close
    }

    fn parse_head<'a>(
        &mut self,
        call: &'a Call,
        seen: usize,
        fetched: &[Loaded],
    ) -> Result<Option<Result<Exchange<'a>, OwnedKey>>, Error> {
        let limits = head_limits(&call.snapshot().config.limits);
        let bytes = self.end.channel.read_buf.bytes();
        if !may_complete_head(bytes, seen) && bytes.len() < limits.size {
            return Ok(None);
        }
        let mut slots = field_slots();
        let Some((request, size)) = Request::parse(bytes, &mut slots, limits)? else {
            return Ok(None);
        };
        let exchange = match Exchange::new(call, &request, fetched) {
            Ok(exchange) => exchange,
            Err(wanted) => return Ok(Some(Err(wanted))),
        };
        self.end.decoder = Decoder::new(request.framing);
        (self.version, self.wants_more) = (request.version, request.keeps_alive());
        self.keep_alive = self.wants_more;
        drop(request);
        self.end.channel.read_buf.consume(size);
        Ok(Some(Ok(exchange)))
    }

    /// The whole head shares one deadline, however it trickles in.
    async fn read_more_head(&mut self, timer: &mut Timer, seen: &mut usize) -> Option<bool> {
        let channel = &mut self.end.channel;
        if std::mem::replace(seen, channel.read_buf.len()) == 0 {
            timer.set(self.connection.timeouts().head);
            self.connection.ticket.enter(Phase::Stalled(net::now()));
        }
        timer.race(|cx| channel.poll_fill(cx)).await.map(|read| matches!(read, Ok(1..)))
    }

    fn opens_cleartext_http2(&self) -> bool {
        self.connection.certificate.is_none()
            && self.end.channel.read_buf.bytes().starts_with(HTTP2_PREFACE)
    }

    async fn close(&mut self, timer: &mut Timer) {
        let (now, channel) = (net::now(), &mut self.end.channel);
        let limit = self.connection.timeouts().body;
        let is_sending = !self.end.decoder.is_done() || !channel.read_buf.is_empty();
        self.connection.ticket.enter(if is_sending {
            Phase::Stalled(now)
        } else {
            Phase::Idle(now)
        });
        if is_sending || self.wants_more {
            return channel.linger(timer, LINGER_SILENCE, limit).await;
        }
        timer.set(limit);
        timer.race(|cx| channel.poll_finish(cx)).await;
    }
}

/// Whatever ends the connection, the shutdown's deadline included.
impl Drop for Http1Client {
    fn drop(&mut self) {
        // An HTTP/1.0 body may end with the connection, so only a reset shows that it is cut short.
        // A reset also frees what the kernel holds for a client that has stopped reading.
        if self.is_responding && (self.version == Version::Http10 || self.end.queued() > 0) {
            self.end.channel.stream.reset_on_close();
        }
    }
}

impl Client for Http1Client {
    fn end(&mut self) -> &mut dyn End {
        &mut self.end
    }

    fn send_head(&mut self, response: &Response<'_>) -> Result<(), Error> {
        let write_buf = &mut self.end.channel.write_buf;
        if response.is_interim() {
            if self.version != Version::Http10 {
                response.write(write_buf.tail(), self.version, true, None);
            }
            return Ok(());
        }
        // With the request's body unread, the start of the next request is unknown.
        let keep_alive = self.keep_alive
            && self.end.decoder.is_done()
            && !response.switches_protocols()
            && !self.connection.must_close();
        self.before_head = write_buf.len();
        let date = reply::date_for(response);
        (self.end.encoder, self.keep_alive) = response.write(
            write_buf.tail(),
            self.version,
            keep_alive,
            date.as_ref().map(|d| &d[..]),
        );
        Ok(())
    }

    fn retract(&mut self) {
        self.end.channel.write_buf.truncate(self.before_head);
    }

    fn poll_departure(&mut self, cx: &mut Context<'_>) -> Poll<Departure> {
        let channel = &mut self.end.channel;
        // What it reads meanwhile is the next request, sent ahead.
        while self.end.decoder.is_done() && channel.read_buf.len() < BUFFER_SIZE {
            match ready!(channel.poll_fill(cx)) {
                Ok(0) => return Poll::Ready(Departure::HalfClosed),
                Ok(_) => {}
                Err(_) => return Poll::Ready(Departure::Left),
            }
        }
        Poll::Pending
    }

    fn close_afterwards(&mut self) {
        self.keep_alive = false;
    }

    fn complete(&mut self) {
        if !self.keep_alive {
            self.end.channel.prepare_to_finish();
        }
    }

    fn abort(&mut self) {
        (self.keep_alive, self.is_aborted) = (false, true);
    }

    fn set_stalled(&mut self, is_stalled: bool) {
        self.connection.ticket.enter(if is_stalled {
            Phase::Stalled(net::now())
        } else {
            Phase::Busy
        });
    }
}
