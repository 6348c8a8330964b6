//! One side's body I/O, whatever HTTP version it speaks.

use std::io::ErrorKind;
use std::task::{Context, Poll};

use http::HeaderMap;
use iris_wire::http::{Decoder, Encoder, Error};

use crate::net::BufferedStream;
use crate::proxy::reason::Reason;

pub enum Frame<'a> {
    Data(&'a [u8]),
    End(Option<HeaderMap>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamError {
    Closed,
    /// The connection was reset, so what was sent may not have been read.
    Reset,
    /// The peer ended this HTTP/2 stream, and not its connection.
    Aborted,
    Invalid(Error),
    /// The worker says that it did not start on the request (RFC 9113 section 8.7).
    Unprocessed,
}

impl StreamError {
    pub fn of_client(self) -> Reason {
        match self {
            Self::Invalid(error) => Reason::BadRequest(error),
            _ => Reason::ClientLeft,
        }
    }
}

impl From<Error> for StreamError {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

impl From<std::io::Error> for StreamError {
    fn from(error: std::io::Error) -> Self {
        error.kind().into()
    }
}

impl From<ErrorKind> for StreamError {
    fn from(kind: ErrorKind) -> Self {
        if kind == ErrorKind::UnexpectedEof { Self::Closed } else { Self::Reset }
    }
}

/// What is under an HTTP/1 stream, for moving its bytes without reading them.
pub struct Http1Parts<'a> {
    pub channel: &'a mut BufferedStream,
    pub decoder: &'a mut Decoder,
    pub encoder: &'a mut Encoder,
}

/// Reads one body and writes another. Sending only queues; the caller bounds the queue.
pub trait BodyStream {
    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame<'_>, StreamError>>;
    fn send_data(&mut self, data: &[u8]);
    fn send_end(&mut self, trailers: Option<HeaderMap>);
    fn queued(&self) -> usize;
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>>;
    fn as_http1(&mut self) -> Option<Http1Parts<'_>>;

    /// The connection, if this request has it all to itself.
    fn channel(&mut self) -> Option<&mut BufferedStream> {
        self.as_http1().map(|parts| parts.channel)
    }
}

/// A partial write counts as progress.
pub fn flush(
    stream: &mut dyn BodyStream,
    cx: &mut Context<'_>,
    moved: &mut bool,
) -> Poll<Result<(), StreamError>> {
    let before = stream.queued();
    let flushed = stream.poll_flush(cx);
    *moved |= stream.queued() < before;
    flushed
}
