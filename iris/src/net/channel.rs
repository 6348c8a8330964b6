//! A connection with what has been read from it and what is still to be written.

use std::io;
use std::os::fd::AsFd as _;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::{Buffer, Stream, Timer};
use crate::sys;

/// A read is never offered less room than this.
const MIN_READ: usize = 4096;

/// As an [`AsyncRead`] it yields the inbox first, so it can be handed to TLS or HTTP/2 after a look
/// at the first bytes. As an [`AsyncWrite`] it bypasses the outbox.
pub struct Channel {
    pub stream: Stream,
    pub inbox: Buffer,
    pub outbox: Buffer,
}

impl Channel {
    pub fn new(stream: Stream) -> Self {
        Self { stream, inbox: Buffer::default(), outbox: Buffer::default() }
    }

    /// Reads once into the inbox. Zero bytes mean that the peer has finished sending.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.stream.poll_read_into(cx, &mut self.inbox)
    }

    /// Writes out the whole outbox.
    pub fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.outbox.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, self.outbox.bytes()))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.outbox.consume(written),
            }
        }
        self.outbox.rest();
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// Writes out the outbox and ends this direction.
    pub fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }

    /// Ends this direction and discards input, until the peer closes, or has been silent for
    /// `silence` and has received everything. Closing earlier would answer its next bytes with a
    /// reset, which destroys what it has not got yet (RFC 9112 section 9.6).
    pub async fn linger(&mut self, timer: &mut Timer, silence: Duration, limit: Duration) {
        let deadline = Instant::now() + limit;
        timer.set_deadline(deadline);
        let mut is_open = matches!(timer.race(|cx| self.poll_finish(cx)).await, Some(Ok(())));
        while is_open && Instant::now() < deadline {
            self.inbox = Buffer::default();
            timer.set(silence);
            is_open = match timer.race(|cx| self.poll_fill(cx)).await {
                Some(read) => matches!(read, Ok(1..)),
                None => sys::has_unsent_bytes(self.stream.as_fd()),
            };
        }
    }

    /// Whether an idle connection is still open and silent. The runtime's knowledge is one turn of
    /// its loop old; `ask_kernel` spends a system call to do better.
    pub fn is_quiet(&mut self, ask_kernel: bool) -> bool {
        let peek = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        self.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
            && (!ask_kernel || recv(&self.stream, &mut [0], peek) == Err(Errno::AGAIN))
    }
}

impl Stream {
    /// Reads once, appending to `buffer`.
    pub fn poll_read_into(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut Buffer,
    ) -> Poll<io::Result<usize>> {
        let tail = buffer.tail();
        tail.reserve(MIN_READ);
        let read = pin!(self.read_buf(tail)).poll(cx);
        if !matches!(read, Poll::Ready(Ok(1..))) {
            buffer.rest();
        }
        read
    }
}

impl AsyncRead for Channel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.inbox.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let size = self.inbox.len().min(buffer.remaining());
        buffer.put_slice(self.inbox.take(size, 0..size));
        if self.inbox.is_empty() {
            self.inbox = Buffer::default();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Channel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
