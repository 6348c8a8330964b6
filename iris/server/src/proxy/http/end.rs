//! The two ends of an exchange, whatever HTTP version each speaks.

use std::task::{Context, Poll};

use http::HeaderMap;
use iris_wire::http::{Error, Response};

use super::http1::Http1End;
use crate::net::BufferedStream;
use crate::proxy::reason::Reason;

pub(super) enum Piece<'a> {
    Data(&'a [u8]),
    End(Option<HeaderMap>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Closed,
    Invalid(Error),
    /// The worker says that it did not start on the request (RFC 9113 section 8.7).
    Unprocessed,
}

impl Fault {
    pub(super) fn of_client(self) -> Reason {
        match self {
            Self::Invalid(error) => Reason::BadRequest(error),
            Self::Closed | Self::Unprocessed => Reason::ClientLeft,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

impl From<std::io::Error> for Fault {
    fn from(_: std::io::Error) -> Self {
        Self::Closed
    }
}

/// Reads one body and writes another. Sending only queues; the caller bounds the queue.
pub(super) trait End {
    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Fault>>;
    fn send_data(&mut self, data: &[u8]);
    fn send_end(&mut self, trailers: Option<HeaderMap>);
    fn queued(&self) -> usize;
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>>;
    fn as_http1(&mut self) -> Option<&mut Http1End>;

    /// The connection, if this exchange has it all to itself.
    fn channel(&mut self) -> Option<&mut BufferedStream> {
        self.as_http1().map(|end| &mut end.channel)
    }
}

pub(super) enum Departure {
    /// It sends no more. Whether it still reads shows only when something is written.
    HalfClosed,
    Left,
}

pub(super) trait Client {
    fn end(&mut self) -> &mut dyn End;
    /// Queues an interim or final head.
    fn send_head(&mut self, response: &Response<'_>) -> Result<(), Error>;
    /// Takes back the final head and what followed it. Nothing may have been flushed since.
    fn retract(&mut self);
    fn poll_departure(&mut self, cx: &mut Context<'_>) -> Poll<Departure>;
    /// Makes the next response the last one of the connection, if it has the connection to itself.
    fn close_afterwards(&mut self);
    /// Says that all of the response is queued.
    fn complete(&mut self);
    /// Ends a response so that it cannot pass for a whole one.
    fn abort(&mut self);
    /// Whether the exchange waits for the client and holds no worker, so that it may be evicted.
    fn set_stalled(&mut self, is_stalled: bool);
}
