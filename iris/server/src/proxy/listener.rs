//! A listener as one thread sees it, across reloads.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use iris_config::Listener;

use super::thread_state::ThreadState;
use crate::state::Snapshot;

/// A listener under one snapshot. Requests share it without touching what other threads count.
pub struct ListenerSnapshot {
    pub snapshot: Arc<Snapshot>,
    pub position: usize,
}

impl ListenerSnapshot {
    pub fn config(&self) -> &Listener {
        &self.snapshot.config.listeners[self.position]
    }

    /// The listener at the same address in another snapshot.
    fn in_snapshot(&self, snapshot: Arc<Snapshot>) -> Option<Self> {
        let position =
            snapshot.config.listeners.iter().position(|other| other.key == self.config().key)?;
        Some(Self { snapshot, position })
    }
}

/// What a connection keeps of its listener. An idle one thus holds on to no old snapshot.
pub struct ListenerHandle {
    pub thread: Rc<ThreadState>,
    current: RefCell<Rc<ListenerSnapshot>>,
    /// The listener is gone or speaks another protocol. Its connections end under its last snapshot.
    is_retired: Cell<bool>,
}

impl ListenerHandle {
    pub fn new(thread: Rc<ThreadState>, snapshot: Arc<Snapshot>, position: usize) -> Rc<Self> {
        let current = RefCell::new(Rc::new(ListenerSnapshot { snapshot, position }));
        Rc::new(Self { thread, current, is_retired: false.into() })
    }

    pub fn current(&self) -> Rc<ListenerSnapshot> {
        self.catch_up();
        self.current.borrow().clone()
    }

    pub fn is_retired(&self) -> bool {
        self.catch_up();
        self.is_retired.get()
    }

    /// For a new connection.
    pub fn renewed(self: Rc<Self>) -> Rc<Self> {
        let next = self
            .is_retired()
            .then(|| self.current().in_snapshot(self.thread.server.snapshots.current()))
            .flatten();
        next.map(|ListenerSnapshot { snapshot, position }| {
            Self::new(self.thread.clone(), snapshot, position)
        })
        .unwrap_or(self)
    }

    fn catch_up(&self) {
        let mut current = self.current.borrow_mut();
        let server = &self.thread.server;
        if server.snapshots.is_current(&current.snapshot) || self.is_retired.get() {
            return;
        }
        match current
            .in_snapshot(server.snapshots.current())
            .filter(|next| next.config().protocol == current.config().protocol)
        {
            Some(next) => *current = Rc::new(next),
            None => self.is_retired.set(true),
        }
    }
}
