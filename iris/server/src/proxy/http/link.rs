//! A connection to a worker, carrying one request at a time.
//!
//! That holds for HTTP/2 as well. Sharing one would let a tenant's stalled streams, or the GOAWAY
//! that its request provokes, reach other tenants.

use std::future::poll_fn;
use std::os::fd::AsFd as _;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use iris_config::WorkerProtocol;
use iris_wire::http::{
    Decoder, Encoder, Error, HeadLimits, Response, Version, field_slots, fields_of,
    may_complete_head,
};
use tokio::task::JoinHandle;

use super::end::{End, Fault};
use super::http1::Http1End;
use super::http2::{Http2End, STREAM_WINDOW};
use super::outbound::Outbound;
use crate::net::{BUFFER_SIZE, BufferedStream};
use crate::state::Endpoint;
use crate::sys;

pub(super) enum Link {
    Http1(Box<Http1Link>),
    Http2(Box<Http2Link>),
}

pub(super) struct Http1Link {
    end: Http1End,
    /// The outbox's length before anything of this request was written.
    unsent: usize,
    /// How much of the inbox is known to hold no whole head.
    seen: usize,
    /// It has been sent a body, which the worker may still be reading after its answer.
    has_sent_body: bool,
    is_private: bool,
}

pub(super) struct Http2Link {
    end: Http2End,
    requests: SendRequest<Bytes>,
    response: Option<ResponseFuture>,
    scheme: &'static str,
    frames: JoinHandle<Result<(), h2::Error>>,
    is_private: bool,
}

impl Drop for Http2Link {
    fn drop(&mut self) {
        self.frames.abort();
    }
}

impl Link {
    pub(super) async fn new(
        channel: BufferedStream,
        endpoint: &Endpoint,
        protocol: WorkerProtocol,
        limits: HeadLimits,
    ) -> Result<Self, Fault> {
        if protocol == WorkerProtocol::Http1 {
            let end = Http1End::new(channel);
            let link =
                Http1Link { end, unsent: 0, seen: 0, has_sent_body: false, is_private: false };
            return Ok(Self::Http1(Box::new(link)));
        }
        // Its socket goes to the task below, out of the reach of `close`. Frames show what is whole.
        if !endpoint.may_close_gracefully() {
            channel.stream.reset_on_close();
        }
        let scheme = if channel.stream.is_tls() { "https" } else { "http" };
        // This waits for nothing from the worker: it only writes the preface.
        let (requests, frames) = h2::client::Builder::new()
            .enable_push(false)
            .max_header_list_size(limits.size as u32)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(4 * STREAM_WINDOW)
            .max_send_buffer_size(BUFFER_SIZE)
            .handshake(channel)
            .await?;
        let (end, frames) = (Http2End::default(), tokio::task::spawn_local(frames));
        let link = Http2Link { end, requests, response: None, scheme, frames, is_private: false };
        Ok(Self::Http2(Box::new(link)))
    }

    /// Whether it belongs to one client connection, which it then does for good.
    pub(super) fn is_private(&self) -> bool {
        match self {
            Self::Http1(link) => link.is_private,
            Self::Http2(link) => link.is_private,
        }
    }

    pub(super) fn make_private(&mut self) {
        match self {
            Self::Http1(link) => link.is_private = true,
            Self::Http2(link) => link.is_private = true,
        }
    }

    pub(super) fn end(&mut self) -> &mut dyn End {
        match self {
            Self::Http1(link) => &mut link.end,
            Self::Http2(link) => &mut link.end,
        }
    }

    /// Queues the head and as much of the body as is at hand.
    pub(super) fn start(&mut self, request: &Outbound) -> Result<(), Fault> {
        match self {
            Self::Http1(link) => {
                let write_buf = link.end.channel.write_buf.tail();
                write_buf.extend_from_slice(&request.head);
                link.end.encoder = Encoder::finish_head(write_buf, request.framing);
                link.has_sent_body = !request.framing.is_empty();
            }
            Self::Http2(link) => {
                let head = request.to_http2(link.scheme);
                let head = head.ok_or(Error::Malformed("invalid request target"))?;
                let is_last = request.framing.is_empty();
                let sent = link.requests.send_request(head, is_last);
                let (response, body) = sent.map_err(|_| Fault::Unprocessed)?;
                (link.response, link.end.send) = (Some(response), Some(body));
                if is_last {
                    return Ok(());
                }
            }
        }
        self.end().send_data(&request.body);
        if request.is_whole {
            self.end().send_end(request.trailers.as_deref().cloned());
        }
        if let Self::Http1(link) = self {
            link.unsent = link.end.queued();
        }
        Ok(())
    }

    /// Whether none of what [`Self::start`] queued has left, given that nothing was queued since.
    pub(super) fn has_sent_nothing(&self) -> bool {
        // TLS and HTTP/2 have queues of their own.
        matches!(self, Self::Http1(link)
            if !link.end.channel.stream.is_tls() && link.end.queued() == link.unsent)
    }

    /// Shows the next head, interim or final, to `look`.
    pub(super) fn poll_head<T>(
        &mut self,
        cx: &mut Context<'_>,
        limits: HeadLimits,
        is_head: bool,
        look: impl FnOnce(&Response<'_>) -> Result<T, Error>,
    ) -> Poll<Result<T, Fault>> {
        match self {
            Self::Http1(link) => link.poll_head(cx, limits, is_head, look),
            Self::Http2(link) => {
                let head = ready!(link.poll_head(cx))?;
                let fields = fields_of(&head.headers);
                let response = Response::new(head.status, Version::Http2, &fields, is_head)?;
                Poll::Ready(Ok(look(&response)?))
            }
        }
    }

    /// Tells the worker that the rest of the request will not come. Returns whether an answer
    /// can still be waited for.
    pub(super) async fn cut_request_short(&mut self) -> bool {
        let Some(channel) = self.end().channel() else { return false };
        channel.discard_queued();
        poll_fn(|cx| channel.poll_finish(cx)).await.is_ok()
    }

    /// Readies it for the next request. `false` if the worker sent more than its response.
    pub(super) fn reset(&mut self) -> bool {
        match self {
            Self::Http1(link) => {
                link.end.channel.read_buf.rest();
                link.end.channel.read_buf.is_empty()
            }
            Self::Http2(link) => {
                (link.end, link.response) = (Http2End::default(), None);
                true
            }
        }
    }

    /// Closes it between requests. A reset discards what is unsent, so a body must have left.
    pub(super) fn close(self, endpoint: &Endpoint) {
        if let Self::Http1(link) = &self {
            let stream = &link.end.channel.stream;
            let is_sending = || link.has_sent_body && sys::has_unsent_bytes(stream.as_fd());
            if !endpoint.may_close_gracefully() && !is_sending() {
                stream.reset_on_close();
            }
        }
    }

    /// Whether an idle link is still open. `carefully` spends a system call on being sure.
    pub(super) fn is_usable(&mut self, carefully: bool) -> bool {
        match self {
            Self::Http1(link) => link.end.channel.is_quiet(carefully),
            Self::Http2(link) => {
                let ready = link.requests.poll_ready(&mut Context::from_waker(Waker::noop()));
                matches!(ready, Poll::Ready(Ok(()))) && !link.frames.is_finished()
            }
        }
    }
}

impl Http1Link {
    fn poll_head<T>(
        &mut self,
        cx: &mut Context<'_>,
        limits: HeadLimits,
        is_head: bool,
        look: impl FnOnce(&Response<'_>) -> Result<T, Error>,
    ) -> Poll<Result<T, Fault>> {
        let channel = &mut self.end.channel;
        loop {
            let bytes = channel.read_buf.bytes();
            let is_new = bytes.len() > self.seen;
            if is_new && (may_complete_head(bytes, self.seen) || bytes.len() >= limits.size) {
                let mut slots = field_slots();
                if let Some((response, size)) = Response::parse(bytes, &mut slots, limits, is_head)?
                {
                    (self.end.decoder, self.seen) = (Decoder::new(response.framing), 0);
                    let seen = look(&response);
                    drop(response);
                    channel.read_buf.consume(size);
                    return Poll::Ready(Ok(seen?));
                }
            }
            self.seen = bytes.len();
            if ready!(channel.poll_fill(cx))? == 0 {
                return Poll::Ready(Err(Fault::Closed));
            }
        }
    }
}

impl Http2Link {
    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<http::response::Parts, Fault>> {
        let response = self.response.as_mut().ok_or(Fault::Closed)?;
        if let Some(interim) = ready!(response.poll_informational(cx)) {
            return Poll::Ready(Ok(interim?.into_parts().0));
        }
        let (head, body) = ready!(Pin::new(response).poll(cx))?.into_parts();
        (self.end.recv, self.response) = (Some(body), None);
        Poll::Ready(Ok(head))
    }
}
