//! A listener as one thread sees it, across reloads.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use iris_config::{Listener, Protocol};

use super::Local;
use crate::state::Snapshot;
use crate::tls::{self, Acceptor};

/// They outlive reloads, so that clients can go on resuming their sessions.
pub struct Acceptors {
    https: Acceptor,
    tls: Acceptor,
}

impl Acceptors {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            https: Acceptor::new(&[tls::HTTP2, tls::HTTP1, b"http/1.0"])?,
            tls: Acceptor::new(&[])?,
        })
    }

    pub(super) fn of(&self, protocol: Protocol) -> Option<&Acceptor> {
        match protocol {
            Protocol::Https => Some(&self.https),
            Protocol::Tls => Some(&self.tls),
            Protocol::Http | Protocol::TlsPassthrough | Protocol::Tcp => None,
        }
    }
}

/// A listener under one plan. Requests share it without touching what other threads count.
pub(super) struct Site {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) position: usize,
}

impl Site {
    pub(super) fn listener(&self) -> &Listener {
        &self.snapshot.config.listeners[self.position]
    }

    /// The listener at the same address in another plan.
    fn in_snapshot(&self, snapshot: Arc<Snapshot>) -> Option<Self> {
        let position =
            snapshot.config.listeners.iter().position(|other| other.key == self.listener().key)?;
        Some(Self { snapshot, position })
    }
}

/// What a connection keeps of its listener. An idle one thus holds on to no old plan.
pub(super) struct Post {
    pub(super) local: Rc<Local>,
    site: RefCell<Rc<Site>>,
    /// The listener is gone or speaks another protocol. Its connections end under its last plan.
    is_retired: Cell<bool>,
}

impl Post {
    pub(super) fn new(local: Rc<Local>, snapshot: Arc<Snapshot>, position: usize) -> Rc<Self> {
        let site = RefCell::new(Rc::new(Site { snapshot, position }));
        Rc::new(Self { local, site, is_retired: false.into() })
    }

    pub(super) fn site(&self) -> Rc<Site> {
        self.catch_up();
        self.site.borrow().clone()
    }

    pub(super) fn is_retired(&self) -> bool {
        self.catch_up();
        self.is_retired.get()
    }

    /// For a new connection.
    pub(super) fn renewed(self: Rc<Self>) -> Rc<Self> {
        let next = self
            .is_retired()
            .then(|| self.site().in_snapshot(self.local.server.snapshot()))
            .flatten();
        next.map(|Site { snapshot, position }| Self::new(self.local.clone(), snapshot, position))
            .unwrap_or(self)
    }

    fn catch_up(&self) {
        let (mut site, server) = (self.site.borrow_mut(), &self.local.server);
        if server.is_current(&site.snapshot) || self.is_retired.get() {
            return;
        }
        match site
            .in_snapshot(server.snapshot())
            .filter(|next| next.listener().protocol == site.listener().protocol)
        {
            Some(next) => *site = Rc::new(next),
            None => self.is_retired.set(true),
        }
    }
}
