//! One type for every kind of connection, so that the data path is compiled once.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BufMut as _;
use rustix::net::{SendFlags, send, sendmsg};
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, Interest, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsStream;

use super::{Buffer, BufferedStream};
use crate::sys;

/// A read is never offered less room than this.
const MIN_READ: usize = 4096;

pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    /// Over a buffered stream, since the hello has been read into its `read_buf` before TLS starts.
    Tls(Box<TlsStream<BufferedStream>>),
}

macro_rules! delegate {
    ($stream:expr, $method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Stream::Tcp(inner) => Pin::new(inner).$method($($argument),*),
            Stream::Unix(inner) => Pin::new(inner).$method($($argument),*),
            Stream::Tls(inner) => Pin::new(inner).$method($($argument),*),
        }
    };
}

impl Stream {
    pub fn tls(stream: impl Into<TlsStream<BufferedStream>>) -> Self {
        Self::Tls(Box::new(stream.into()))
    }

    pub fn is_tls(&self) -> bool {
        matches!(self, Self::Tls(_))
    }

    /// Makes closing send a reset, so that the peer cannot take a broken transfer for a whole one.
    pub fn reset_on_close(&self) {
        let _ = socket2::SockRef::from(&self.as_fd()).set_linger(Some(Duration::ZERO));
    }

    /// Whether the peer has reset the connection, which a read no longer shows after its FIN.
    pub fn is_reset(&self) -> bool {
        socket2::SockRef::from(&self.as_fd()).peer_addr().is_err()
    }

    /// Reads once, appending up to `limit` bytes to `buffer`.
    pub fn poll_read_into(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut Buffer,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let read = match self.is_tls() {
            true => pin!(self.read_buf(&mut room_in(buffer).limit(limit))).poll(cx),
            false => self.poll_receive(cx, buffer, limit),
        };
        if !matches!(read, Poll::Ready(Ok(1..))) {
            buffer.shrink();
        }
        read
    }

    /// Borrows no memory until there is something to read.
    fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut Buffer,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.poll_ready(cx, Interest::READABLE))?;
            let mut size = None;
            let outcome = self.attempt(Interest::READABLE, |socket| {
                let tail = room_in(buffer);
                let room = limit.min(tail.capacity() - tail.len());
                match *size.insert(sys::receive(socket, tail, room)?) {
                    // A short read has emptied the socket. Saying so spares the read that would
                    // show it.
                    size if (1..room).contains(&size) => Err(io::ErrorKind::WouldBlock.into()),
                    size => Ok(size),
                }
            });
            if let Some(read) = size.map(Ok).or(outcome) {
                return Poll::Ready(read);
            }
        }
    }

    /// Writes once. With `has_more`, the kernel holds a part-filled packet for what follows.
    pub(super) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
        has_more: bool,
    ) -> Poll<io::Result<usize>> {
        if self.is_tls() {
            return Pin::new(self).poll_write_vectored(cx, slices);
        }

        let flags =
            SendFlags::NOSIGNAL | if has_more { SendFlags::MORE } else { SendFlags::empty() };
        let write = |socket: BorrowedFd<'_>| -> io::Result<usize> {
            Ok(match slices {
                [only] => send(socket, only, flags)?,
                _ => sendmsg(socket, slices, &mut Default::default(), flags)?,
            })
        };

        self.poll_raw_write(cx, write)
    }

    /// Tries first and asks the runtime second. There is nearly always room before it has heard of
    /// that, and it hears of a slow reader's progress only once a third of the buffer is free.
    #[inline]
    pub(super) fn poll_raw_write(
        &self,
        cx: &mut Context<'_>,
        mut write: impl FnMut(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        match write(self.as_fd()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.poll_raw(cx, Interest::WRITABLE, write)
            }
            written => Poll::Ready(written),
        }
    }

    /// Whether the runtime has heard of nothing to read from a bare socket.
    pub(super) fn is_silent(&self) -> bool {
        self.attempt(Interest::READABLE, |_| Ok(())).is_none()
    }

    /// Runs a system call of the caller's on the bare socket, once that is ready for it.
    pub(super) fn poll_raw<T>(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            ready!(self.poll_ready(cx, interest))?;
            if let Some(result) = self.attempt(interest, &mut call) {
                return Poll::Ready(result);
            }
        }
    }

    fn poll_ready(&self, cx: &mut Context<'_>, interest: Interest) -> Poll<io::Result<()>> {
        match (self, interest.is_readable()) {
            (Self::Tcp(socket), true) => socket.poll_read_ready(cx),
            (Self::Tcp(socket), false) => socket.poll_write_ready(cx),
            (Self::Unix(socket), true) => socket.poll_read_ready(cx),
            (Self::Unix(socket), false) => socket.poll_write_ready(cx),
            (Self::Tls(_), _) => Poll::Ready(Ok(())),
        }
    }

    /// `None` if the socket turns out not to be ready.
    #[inline]
    fn attempt<T>(
        &self,
        interest: Interest,
        call: impl FnOnce(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Option<io::Result<T>> {
        let result = match self {
            Self::Tcp(socket) => socket.try_io(interest, || call(socket.as_fd())),
            Self::Unix(socket) => socket.try_io(interest, || call(socket.as_fd())),
            Self::Tls(_) => Err(io::ErrorKind::Unsupported.into()),
        };
        match result {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            result => Some(result),
        }
    }
}

fn room_in(buffer: &mut Buffer) -> &mut Vec<u8> {
    let tail = buffer.tail();
    tail.reserve(MIN_READ);
    tail
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(socket) => socket.as_fd(),
            Self::Unix(socket) => socket.as_fd(),
            Self::Tls(tls) => tls.get_ref().0.stream.as_fd(),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let is_client = matches!(&*self, Self::Tls(tls) if matches!(**tls, TlsStream::Server(_)));
        match delegate!(self, poll_read(cx, buffer)) {
            // Many clients close without close_notify, and framing shows if a request is cut short.
            // A worker's response may end with the connection, so there it matters (RFC 9112
            // section 9.8).
            Poll::Ready(Err(error))
                if is_client && error.kind() == io::ErrorKind::UnexpectedEof =>
            {
                Poll::Ready(Ok(()))
            }
            other => other,
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        delegate!(self, poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        delegate!(self, poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self, poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self, poll_shutdown(cx))
    }
}
