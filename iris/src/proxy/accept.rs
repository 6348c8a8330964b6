//! Accepting connections.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

use super::reason::Reason;
use super::{Local, Socket, connection};
use crate::telemetry::Throttle;
use crate::tls::Acceptor;
use crate::{config, sys};

/// The socket stays readable while `accept` fails, so trying again at once would spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// One listener, as one thread sees it.
pub(super) struct Site {
    pub(super) local: Rc<Local>,
    pub(super) position: usize,
    pub(super) acceptor: Option<Arc<Acceptor>>,
}

impl Site {
    pub(super) fn listener(&self) -> &config::Listener {
        &self.local.fleet.config.listeners[self.position]
    }
}

/// Apart from [`Site`], so that the socket can close while its connections live on.
pub(super) struct Doorway {
    site: Rc<Site>,
    socket: TcpListener,
}

impl Doorway {
    pub(super) fn new(local: Rc<Local>, socket: Socket) -> io::Result<Rc<Self>> {
        let site = Rc::new(Site { local, position: socket.listener, acceptor: socket.acceptor });
        Ok(Rc::new(Self { site, socket: TcpListener::from_std(socket.socket)? }))
    }

    pub(super) async fn run(self: Rc<Self>) {
        static FAILED: Throttle = Throttle::new();
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => self.admit(stream, peer),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if sys::is_exhaustion(&error) {
                        self.site.local.idle_links.clear();
                        self.site.local.evict(None);
                    }
                    if FAILED.allows() {
                        tracing::warn!(%error, "cannot accept connections for now");
                    }
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    /// Closing the socket would reset the connections that the kernel has already accepted.
    pub(super) fn admit_backlog(&self) {
        let socket = socket2::SockRef::from(&self.socket);
        for (stream, peer) in std::iter::from_fn(|| socket.accept().ok()) {
            let stream =
                stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream.into()));
            if let (Ok(stream), Some(peer)) = (stream, peer.as_socket()) {
                self.admit(stream, peer);
            }
        }
    }

    fn admit(&self, stream: TcpStream, peer: SocketAddr) {
        static FULL: Throttle = Throttle::new();
        let local = &self.site.local;
        local.fleet.metrics.connections.inc();
        let Some(seat) = local.seat() else {
            local.fleet.metrics.count_error(Reason::ConnectionLimit.label());
            if FULL.allows() {
                let limit = local.fleet.seats.total;
                tracing::warn!(limit, "refusing connections: limits.connections is reached");
            }
            return;
        };
        local
            .roster
            .spawn(|ticket| connection::serve(self.site.clone(), ticket, seat, stream, peer));
    }
}
