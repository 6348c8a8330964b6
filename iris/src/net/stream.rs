//! One type for every kind of connection, so that the data path is compiled once.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsStream;

use super::Channel;

pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    /// Over a channel, since the hello has been read into its inbox before TLS starts.
    Tls(Box<TlsStream<Channel>>),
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
    pub fn tls(stream: impl Into<TlsStream<Channel>>) -> Self {
        Self::Tls(Box::new(stream.into()))
    }

    pub fn is_tls(&self) -> bool {
        matches!(self, Self::Tls(_))
    }

    /// Makes closing send a reset, so that the peer cannot take a broken transfer for a whole one.
    pub fn reset_on_close(&self) {
        let _ = socket2::SockRef::from(&self.as_fd()).set_linger(Some(Duration::ZERO));
    }

    /// Runs a system call of the caller's on the bare socket, once that is ready for it.
    pub fn poll_raw<T>(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        macro_rules! attempt {
            ($socket:ident) => {{
                ready!(match interest.is_readable() {
                    true => $socket.poll_read_ready(cx),
                    false => $socket.poll_write_ready(cx),
                })?;
                $socket.try_io(interest, || call($socket.as_fd()))
            }};
        }
        loop {
            let result = match self {
                Self::Tcp(socket) => attempt!(socket),
                Self::Unix(socket) => attempt!(socket),
                Self::Tls(_) => Err(io::ErrorKind::Unsupported.into()),
            };
            if !result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return Poll::Ready(result);
            }
        }
    }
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
            // Many clients close without close_notify, and framing shows if a request is cut short. A
            // worker's response may end with the connection, so there it matters (RFC 9112 section 9.8).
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
