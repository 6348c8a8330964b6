//! The client's side of one request, whatever HTTP version it speaks.

use std::task::{Context, Poll};

use iris_wire::http::{Error, Response};

use super::body::BodyStream;

pub enum Departure {
    /// It sends no more. Whether it still reads shows only when something is written.
    HalfClosed,
    Left,
}

pub trait Downstream {
    fn stream(&mut self) -> &mut dyn BodyStream;
    /// Queues an interim or final head, with a `Date` field if one is given.
    fn send_head(&mut self, response: &Response<'_>, date: Option<&[u8]>) -> Result<(), Error>;
    /// Takes back the final head and what followed it. Nothing may have been flushed since.
    fn retract(&mut self);
    fn poll_departure(&mut self, cx: &mut Context<'_>) -> Poll<Departure>;
    /// Drops the rest of the request's body if it has all arrived, so that the connection can go on.
    fn discard_body(&mut self);
    /// Makes the next response the last one of the connection, if it has the connection to itself.
    fn close_afterwards(&mut self);
    /// Says that all of the response is queued.
    fn complete(&mut self);
    /// Ends a response so that it cannot pass for a whole one.
    fn abort(&mut self);
    /// Whether the request waits for the client and holds no worker, so that it may be evicted.
    fn set_stalled(&mut self, is_stalled: bool);
}
