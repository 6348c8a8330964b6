//! The data path. Each serving thread runs its own copy, and shares only the [`ServerState`].

mod accept;
mod call;
mod connection;
mod crew;
mod http;
mod identify;
mod l4;
mod opening;
mod reason;
mod record;
mod relay;
mod roster;
mod rules;
mod site;
mod trip;

use std::cell::{Cell, RefCell};
use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use accept::Doorway;
use crew::Crew;
use iris_core::Rng;
use roster::Roster;
pub use site::Acceptors;
use site::Post;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep};

use crate::net::Sockets;
use crate::state::{ConnectionPermit, ServerState, Stage};

/// At shutdown, a connection this quiet is closed. A busier one gets one more answer, with
/// `Connection: close`, so that no request crosses the close on the wire.
const DRAIN_QUIET: Duration = Duration::from_secs(1);
const DRAIN_TICK: Duration = Duration::from_millis(20);

/// After a socket could not be taken up, for want of descriptors.
const DOOR_RETRY: Duration = Duration::from_millis(250);

/// One serving thread. It must be run inside a local runtime.
pub struct Proxy {
    pub server: Arc<ServerState>,
    pub acceptors: Arc<Acceptors>,
    pub sockets: watch::Receiver<Sockets>,
    /// Its number, and how many there are.
    pub thread: (usize, usize),
}

/// What the connections of one thread share.
struct Local {
    server: Arc<ServerState>,
    acceptors: Arc<Acceptors>,
    rng: RefCell<Rng>,
    roster: Rc<Roster>,
    idle_links: http::IdleLinks,
    last_client_number: Cell<u64>,
    stream_tasks: Rc<Crew<http::NewStream>>,
}

/// A socket that this thread accepts from.
struct Door {
    socket: Arc<TcpListener>,
    doorway: Rc<Doorway>,
    task: JoinHandle<()>,
}

impl Door {
    fn close(self, admits_backlog: bool) {
        self.task.abort();
        if admits_backlog {
            self.doorway.admit_backlog();
        }
    }
}

impl Proxy {
    /// Serves until the fleet drains, then drains. Returns how many connections the deadline cut.
    pub async fn run(mut self) -> usize {
        let local = Rc::new(Local {
            rng: RefCell::new(Rng::with_seed(
                getrandom::u64().unwrap_or_else(|_| fastrand::u64(..)),
            )),
            roster: Rc::default(),
            idle_links: http::IdleLinks::default(),
            last_client_number: Cell::new(0),
            stream_tasks: Rc::default(),
            server: self.server.clone(),
            acceptors: self.acceptors.clone(),
        });
        let pooling = local.clone();
        spawn_local(async move { pooling.idle_links.maintain(&pooling.server).await });

        let mut doors = Vec::new();
        let follow_sockets = async {
            loop {
                match self.open_doors(&local, &mut doors) {
                    Ok(()) if self.sockets.changed().await.is_ok() => {}
                    _ => sleep(DOOR_RETRY).await,
                }
            }
        };
        tokio::select! {
            () = local.server.reaches(|stage| stage != Stage::Serving) => {}
            () = follow_sockets => {}
        }
        // A successor takes what waits there.
        doors.into_iter().for_each(|door| door.close(local.server.stage() == Stage::Stopping));
        drop(self);

        let deadline = Instant::now() + local.server.snapshot().config.timeouts.drain;
        local.roster.wake_all();
        while local.roster.len() > 0 && Instant::now() < deadline {
            sleep(DRAIN_TICK).await;
            local.roster.close_idle(DRAIN_QUIET);
        }
        local.roster.len()
    }

    /// Makes `doors` this thread's share of the sockets in force.
    fn open_doors(&mut self, local: &Rc<Local>, doors: &mut Vec<Door>) -> io::Result<()> {
        let (sockets, snapshot) =
            (self.sockets.borrow_and_update().clone(), self.server.snapshot());
        let listeners = snapshot.config.listeners.iter().enumerate();
        let wanted: Vec<_> = listeners
            .flat_map(|(position, listener)| {
                sockets.share(&listener.key, self.thread).map(move |s| (position, s))
            })
            .collect();
        let is_gone =
            |door: &mut Door| !wanted.iter().any(|(_, socket)| Arc::ptr_eq(socket, &door.socket));
        doors.extract_if(.., is_gone).for_each(|door| door.close(true));
        for (position, socket) in wanted {
            if !doors.iter().any(|door| Arc::ptr_eq(socket, &door.socket)) {
                let doorway =
                    Doorway::new(Post::new(local.clone(), snapshot.clone(), position), socket)?;
                doors.push(Door {
                    socket: socket.clone(),
                    task: spawn_local(doorway.clone().run()),
                    doorway,
                });
            }
        }
        // HTTP/2 connections of a listener that has gone must hear of it.
        local.roster.wake_all();
        Ok(())
    }
}

impl Local {
    /// A free seat, or that of a connection which has long done nothing.
    fn permit(&self) -> Option<ConnectionPermit> {
        let take = || self.server.permits.take(self.roster.leaving());
        take().or_else(|| {
            self.evict(None);
            take()
        })
    }

    fn next_client_number(&self) -> u64 {
        self.last_client_number.update(|number| number + 1);
        self.last_client_number.get()
    }

    /// Returns how many connections were closed.
    fn evict(&self, owner: Option<usize>) -> usize {
        let evicted = self.roster.evict(owner);
        self.server.metrics.evictions.inc_by(evicted as u64);
        evicted
    }
}
