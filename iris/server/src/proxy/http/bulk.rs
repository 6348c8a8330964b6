//! The shortcut for a large body between two plain HTTP/1 connections: it is spliced, not parsed.
//!
//! Only a body with a length takes it, and never past that length, so framing stays the router's.

use std::task::{Context, Poll, ready};

use super::end::{End, Fault};
use super::http1::Http1End;
use crate::net::BULK;

pub(super) struct Bulk<'a> {
    from: &'a mut Http1End,
    to: &'a mut Http1End,
    left: usize,
}

impl<'a> Bulk<'a> {
    /// `None` unless enough of such a body is still to come.
    pub(super) fn between(from: &'a mut dyn End, to: &'a mut dyn End) -> Option<Self> {
        let from = from.as_http1().filter(|from| from.decoder.plain_bytes() >= BULK as u64)?;
        let to = to.as_http1().filter(|to| to.channel.can_splice_from(&from.channel))?;
        let left = from.decoder.plain_bytes().min(to.encoder.plain_bytes());
        let left = usize::try_from(left).unwrap_or(usize::MAX);
        (left >= BULK).then_some(Self { from, to, left })
    }

    /// How much may be queued before more is read. Splicing needs an empty queue, and is waited for
    /// unless the rest fits in the `usual` room: reading that ahead frees the sender sooner.
    pub(super) fn room(&self, usual: usize) -> usize {
        if self.left > usual { 1 } else { usual }
    }

    /// Queues the next bytes, and returns how many.
    pub(super) fn poll_move(self, cx: &mut Context<'_>) -> Poll<Result<usize, Fault>> {
        let size = ready!(self.to.channel.poll_splice(cx, &mut self.from.channel, self.left))?;
        self.from.decoder.skip(size);
        self.to.encoder.skip(size);
        Poll::Ready(if size == 0 { Err(Fault::Closed) } else { Ok(size) })
    }
}
