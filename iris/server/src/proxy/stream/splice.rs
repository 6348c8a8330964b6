//! The fast path for a large body between two plain HTTP/1 connections: it is spliced, not parsed.
//!
//! Only a body with a length takes it, and never past that length, so framing stays the router's.

use std::task::{Context, Poll, ready};

use super::body::{BodyStream, Http1Parts, StreamError};
use crate::net::BULK;

pub struct Splice<'a> {
    from: Http1Parts<'a>,
    to: Http1Parts<'a>,
    left: usize,
}

impl<'a> Splice<'a> {
    /// `None` unless enough of such a body is still to come.
    pub fn between(from: &'a mut dyn BodyStream, to: &'a mut dyn BodyStream) -> Option<Self> {
        let from = from.as_http1().filter(|from| from.decoder.plain_bytes() >= BULK as u64)?;
        let to = to.as_http1().filter(|to| to.channel.can_splice_from(from.channel))?;
        let left = from.decoder.plain_bytes().min(to.encoder.plain_bytes());
        let left = usize::try_from(left).unwrap_or(usize::MAX);
        (left >= BULK).then_some(Self { from, to, left })
    }

    /// How much may be queued before more is read. Splicing needs an empty queue, and is waited for
    /// unless the rest fits in the `usual` room: reading that ahead frees the sender sooner.
    pub fn room(&self, usual: usize) -> usize {
        if self.left > usual { 1 } else { usual }
    }

    /// Queues the next bytes, and returns how many.
    pub fn poll_move(self, cx: &mut Context<'_>) -> Poll<Result<usize, StreamError>> {
        let size = ready!(self.to.channel.poll_splice(cx, self.from.channel, self.left))?;
        self.from.decoder.skip(size);
        self.to.encoder.skip(size);
        Poll::Ready(if size == 0 { Err(StreamError::Closed) } else { Ok(size) })
    }
}
