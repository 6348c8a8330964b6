//! A client's HTTP/1 connection: one request after another, all in the connection's own task.

use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use iris_wire::http::{Decoder, Error, RequestHead, Response, Version, may_complete_head};

use super::http2;
use crate::net::{self, BUFFER_SIZE, BufferedStream, Timer, boxed};
use crate::proxy::connection::Connection;
use crate::proxy::pipeline;
use crate::proxy::reason::Reason;
use crate::proxy::request::Request;
use crate::proxy::stream::{BodyStream, Departure, Downstream, Http1Stream};
use crate::proxy::tracker::Phase;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";

/// A closing connection is read from until the client has been silent for this long.
const LINGER_SILENCE: Duration = Duration::from_secs(2);

struct Http1Downstream {
    connection: Rc<Connection>,
    stream: Http1Stream,
    version: Version,
    /// Whether the client asked to keep the connection, and whether it will be kept.
    wants_more: bool,
    keep_alive: bool,
    is_aborted: bool,
    is_responding: bool,
    /// How much of the write buffer was there before the final head.
    before_head: usize,
}

enum Next {
    Request,
    Http2,
    Close,
}

pub fn serve(connection: Rc<Connection>, channel: BufferedStream) -> impl Future<Output = ()> {
    let mut timer = Timer::new(connection.timeouts().head);
    let mut client = Http1Downstream {
        connection,
        stream: Http1Stream::new(channel),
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
                Next::Request => is_first = false,
                Next::Http2 => {
                    return Box::pin(http2::serve(
                        client.connection.clone(),
                        &mut client.stream.channel,
                        timer,
                    ))
                    .await;
                }
                Next::Close => return,
            }
            let now = net::now();
            client.connection.handle.enter(Phase::Idle(now));
            timer.set_deadline(now + client.connection.timeouts().idle);
        }
    }
}

impl Http1Downstream {
    /// Whether a request has begun. Empty lines before it are not part of it (RFC 9112 section 2.2).
    fn poll_first_byte(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let channel = &mut self.stream.channel;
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

    async fn serve_request(&mut self, timer: &mut Timer, is_first: bool) -> Next {
        let mut request = self.read_head(timer).await;
        if is_first && matches!(request, Err(Reason::BadRequest(_))) && self.opens_cleartext_http2()
        {
            return Next::Http2;
        }

        let connection = self.connection.clone();
        connection.handle.enter(Phase::Busy);
        self.is_responding = true;
        match &mut request {
            Ok(request) => pipeline::serve(request, self, &connection, timer).await,
            Err(reason) => {
                pipeline::refuse(*reason, Version::Http11, self, &connection, timer).await
            }
        }
        self.is_responding = self.is_aborted;

        if self.keep_alive {
            return Next::Request;
        }
        if !self.is_aborted {
            Box::pin(self.close(timer)).await;
        }
        Next::Close
    }

    /// The whole head shares one deadline, however it trickles in.
    async fn read_head(&mut self, timer: &mut Timer) -> Result<Request, Reason> {
        let limits = self.connection.listener().snapshot.config.limits.head();
        let channel = &mut self.stream.channel;
        let mut seen = 0;
        loop {
            let bytes = channel.read_buf.bytes();
            if (may_complete_head(bytes, seen) || bytes.len() >= limits.size)
                && let Some((head, size)) =
                    RequestHead::parse(bytes, limits).map_err(Reason::BadRequest)?
            {
                channel.read_buf.consume(size);
                self.stream.decoder = Decoder::new(head.framing);
                self.version = head.version;
                self.wants_more = head.keeps_alive;
                self.keep_alive = head.keeps_alive;
                return Ok(Request::new(head));
            }

            if std::mem::replace(&mut seen, bytes.len()) == 0 {
                timer.set(self.connection.timeouts().head);
                self.connection.handle.enter(Phase::Stalled(net::now()));
            }
            match timer.race(|cx| channel.poll_fill(cx)).await {
                Some(Ok(1..)) => {}
                Some(_) => return Err(Reason::ClientLeft),
                None => return Err(Reason::ClientTimeout),
            }
        }
    }

    fn opens_cleartext_http2(&self) -> bool {
        self.connection.certificate.is_none()
            && self.stream.channel.read_buf.bytes().starts_with(HTTP2_PREFACE)
    }

    async fn close(&mut self, timer: &mut Timer) {
        let now = net::now();
        let channel = &mut self.stream.channel;
        let limit = self.connection.timeouts().body;
        let is_sending = !self.stream.decoder.is_done() || !channel.read_buf.is_empty();
        self.connection.handle.enter(if is_sending {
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
impl Drop for Http1Downstream {
    fn drop(&mut self) {
        // An HTTP/1.0 body may end with the connection, so only a reset shows that it is cut short.
        // A reset also frees what the kernel holds for a client that has stopped reading.
        if self.is_responding && (self.version == Version::Http10 || self.stream.queued() > 0) {
            self.stream.channel.stream.reset_on_close();
        }
    }
}

impl Downstream for Http1Downstream {
    fn stream(&mut self) -> &mut dyn BodyStream {
        &mut self.stream
    }

    fn send_head(&mut self, response: &Response<'_>, date: Option<&[u8]>) -> Result<(), Error> {
        let write_buf = &mut self.stream.channel.write_buf;
        if response.is_interim() {
            if self.version != Version::Http10 {
                response.write(write_buf.tail(), self.version, true, None);
            }
            return Ok(());
        }
        // With the request's body unread, the start of the next request is unknown.
        let keep_alive = self.keep_alive
            && self.stream.decoder.is_done()
            && !response.switches_protocols()
            && !self.connection.must_close();
        self.before_head = write_buf.len();
        (self.stream.encoder, self.keep_alive) =
            response.write(write_buf.tail(), self.version, keep_alive, date);
        Ok(())
    }

    fn retract(&mut self) {
        self.stream.channel.write_buf.truncate(self.before_head);
    }

    fn poll_departure(&mut self, cx: &mut Context<'_>) -> Poll<Departure> {
        let channel = &mut self.stream.channel;
        // What it reads meanwhile is the next request, sent ahead.
        while self.stream.decoder.is_done() && channel.read_buf.len() < BUFFER_SIZE {
            match ready!(channel.poll_fill(cx)) {
                Ok(0) => return Poll::Ready(Departure::HalfClosed),
                Ok(_) => {}
                Err(_) => return Poll::Ready(Departure::Left),
            }
        }
        Poll::Pending
    }

    fn discard_body(&mut self) {
        let Http1Stream { channel, decoder, .. } = &mut self.stream;
        if let Ok(left @ 1..) = usize::try_from(decoder.plain_bytes())
            && left <= channel.read_buf.len()
        {
            channel.read_buf.consume(left);
            decoder.skip(left);
        }
    }

    fn close_afterwards(&mut self) {
        self.keep_alive = false;
    }

    fn complete(&mut self) {
        if !self.keep_alive {
            self.stream.channel.prepare_to_finish();
        }
    }

    fn abort(&mut self) {
        self.keep_alive = false;
        self.is_aborted = true;
    }

    fn set_stalled(&mut self, is_stalled: bool) {
        self.connection.handle.enter(if is_stalled {
            Phase::Stalled(net::now())
        } else {
            Phase::Busy
        });
    }
}
