//! The data path. Each serving thread runs its own copy, and shares only the [`Fleet`].

mod accept;
mod connection;
mod http;
mod l4;
mod pipe;
mod reason;
mod record;
mod relay;
mod roster;
mod rules;
mod trip;

use std::cell::RefCell;
use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use iris_core::Rng;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use crate::config::{self, Protocol};
use crate::fleet::{Fleet, Seat};
use crate::tls::{self, Acceptor};
use accept::Doorway;
use roster::Roster;

/// At shutdown, a connection this quiet is closed. A busier one gets one more answer, with
/// `Connection: close`, so that no request crosses the close on the wire.
const DRAIN_QUIET: Duration = Duration::from_secs(1);
const DRAIN_TICK: Duration = Duration::from_millis(20);

/// One thread's copy of a listening socket.
pub struct Socket {
    /// Its position in the config's listeners.
    listener: usize,
    socket: TcpListener,
    acceptor: Option<Arc<Acceptor>>,
}

impl Socket {
    /// Pairs each thread's socket with what the threads share.
    pub fn copies(
        position: usize,
        listener: &config::Listener,
        sockets: Vec<TcpListener>,
    ) -> io::Result<Vec<Self>> {
        let acceptor = match listener.protocol {
            Protocol::Https => Some(Acceptor::new(&[tls::HTTP2, tls::HTTP1, b"http/1.0"])?),
            Protocol::Tls => Some(Acceptor::new(&[])?),
            Protocol::Http | Protocol::TlsPassthrough | Protocol::Tcp => None,
        };
        let acceptor = acceptor.map(Arc::new);
        let copy = |socket| Self { listener: position, socket, acceptor: acceptor.clone() };
        Ok(sockets.into_iter().map(copy).collect())
    }
}

/// One serving thread. It must be made and run inside a local runtime.
pub struct Proxy {
    local: Rc<Local>,
    doorways: Vec<Rc<Doorway>>,
}

/// What the connections of one thread share.
struct Local {
    fleet: Arc<Fleet>,
    rng: RefCell<Rng>,
    roster: Rc<Roster>,
    idle_links: http::IdleLinks,
}

impl Proxy {
    pub fn new(fleet: Arc<Fleet>, sockets: Vec<Socket>) -> io::Result<Self> {
        let seed = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let local = Rc::new(Local {
            rng: RefCell::new(Rng::with_seed(seed)),
            roster: Rc::default(),
            idle_links: http::IdleLinks::new(&fleet),
            fleet,
        });
        let doorways = sockets.into_iter().map(|socket| Doorway::new(local.clone(), socket));
        Ok(Self { doorways: doorways.collect::<io::Result<_>>()?, local })
    }

    /// Serves until `stop`, then drains. Returns how many connections the deadline cut.
    pub async fn run(self, stop: impl Future<Output = ()>) -> usize {
        let Self { local, doorways } = self;
        let tasks: Vec<_> = doorways.iter().map(|door| spawn_local(door.clone().run())).collect();
        tokio::select! {
            () = stop => {}
            () = local.idle_links.expire() => {}
        }
        for (task, doorway) in tasks.into_iter().zip(doorways) {
            task.abort();
            doorway.admit_backlog();
        }

        let deadline = Instant::now() + local.fleet.config.timeouts.drain;
        local.roster.wake_all();
        while local.roster.len() > 0 && Instant::now() < deadline {
            sleep(DRAIN_TICK).await;
            local.roster.close_idle(DRAIN_QUIET);
        }
        local.roster.len()
    }
}

impl Local {
    /// A free seat, or that of a connection which has long done nothing.
    fn seat(&self) -> Option<Seat> {
        let take = || self.fleet.seats.take(self.roster.leaving());
        take().or_else(|| {
            self.evict(None);
            take()
        })
    }

    /// Returns how many connections were closed.
    fn evict(&self, owner: Option<usize>) -> usize {
        let evicted = self.roster.evict(owner);
        self.fleet.metrics.evictions.inc_by(evicted as u64);
        evicted
    }
}
