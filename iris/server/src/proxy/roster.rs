//! One thread's connections and what each is doing, so that the useless ones can be closed.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use slab::Slab;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::Instant;

use crate::net;

/// A connection gets this long to say what it wants before it can be evicted.
const MIN_WAIT: Duration = Duration::from_millis(250);

/// Eviction looks at every connection, so it closes this share of them at once, and rests after a
/// look that found none.
const EVICTED_SHARE: usize = 32;
const FRUITLESS_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// No request has begun, or none since the last.
    Idle(Instant),
    /// In a request, waiting for the client and holding no worker.
    Stalled(Instant),
    Busy,
}

#[derive(Default)]
pub(super) struct Roster {
    entries: RefCell<Slab<Entry>>,
    /// Connections that were told to close and have not yet done so.
    leaving: Cell<usize>,
    /// For looks at all connections, and at one tenant's. One must not hold up the other.
    fruitless_at: [Cell<Option<Instant>>; 2],
}

struct Entry {
    phase: Phase,
    /// Identifies the tenant that it counts against.
    owner: Option<usize>,
    /// `None` once it has been used.
    abort: Option<AbortHandle>,
    waker: Option<Waker>,
}

/// A connection's place on the roster.
pub(super) struct Ticket {
    roster: Rc<Roster>,
    key: usize,
}

impl Roster {
    /// Runs a connection as a task of its own, which is all that a panic in it ends.
    pub(super) fn spawn<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        serve: impl FnOnce(Ticket) -> F,
    ) {
        let entry = Entry { phase: Phase::Idle(net::now()), owner: None, abort: None, waker: None };
        let key = self.entries.borrow_mut().insert(entry);
        let task = spawn_local(net::clocked(serve(Ticket { roster: self.clone(), key })));
        if let Some(entry) = self.entries.borrow_mut().get_mut(key) {
            entry.abort = Some(task.abort_handle());
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    pub(super) fn leaving(&self) -> usize {
        self.leaving.get()
    }

    /// Closes the connections that have waited for their clients longest, of one owner or of any.
    /// Returns how many.
    pub(super) fn evict(&self, owner: Option<usize>) -> usize {
        let (now, fruitless_at) = (net::now(), &self.fruitless_at[usize::from(owner.is_some())]);
        if fruitless_at.get().is_some_and(|at| now - at < FRUITLESS_PAUSE) {
            return 0;
        }
        let mut entries = self.entries.borrow_mut();
        let batch = entries.len().div_ceil(EVICTED_SHARE);
        let mut waiting: Vec<_> = (entries.iter_mut())
            .filter(|(_, entry)| owner.is_none() || entry.owner == owner)
            .filter_map(|(_, entry)| match entry.phase {
                Phase::Idle(since) | Phase::Stalled(since) => Some((since, entry)),
                Phase::Busy => None,
            })
            .filter(|(since, entry)| now - *since >= MIN_WAIT && entry.abort.is_some())
            .collect();
        if batch < waiting.len() {
            waiting.select_nth_unstable_by_key(batch, |&(since, _)| since);
            waiting.truncate(batch);
        }
        fruitless_at.set(waiting.is_empty().then_some(now));
        waiting.into_iter().map(|(_, entry)| self.close(entry)).count()
    }

    pub(super) fn close_idle(&self, quiet_for: Duration) {
        let now = net::now();
        for (_, entry) in self.entries.borrow_mut().iter_mut() {
            if matches!(entry.phase, Phase::Idle(since) if now - since >= quiet_for) {
                self.close(entry);
            }
        }
    }

    /// Lets the connections that asked for it see that draining has begun.
    pub(super) fn wake_all(&self) {
        let entries = self.entries.borrow();
        entries.iter().filter_map(|(_, entry)| entry.waker.as_ref()).for_each(Waker::wake_by_ref);
    }

    fn close(&self, entry: &mut Entry) {
        if let Some(task) = entry.abort.take() {
            task.abort();
            self.leaving.update(|leaving| leaving + 1);
        }
    }
}

impl Ticket {
    pub(super) fn enter(&self, phase: Phase) {
        self.roster.entries.borrow_mut()[self.key].phase = phase;
    }

    pub(super) fn set_owner(&self, owner: Option<usize>) {
        self.roster.entries.borrow_mut()[self.key].owner = owner;
    }

    pub(super) fn set_waker(&self, waker: Waker) {
        self.roster.entries.borrow_mut()[self.key].waker = Some(waker);
    }

    pub(super) fn wake(&self) {
        self.roster.entries.borrow()[self.key].waker.iter().for_each(Waker::wake_by_ref);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let entry = self.roster.entries.borrow_mut().remove(self.key);
        if entry.abort.is_none() {
            self.roster.leaving.update(|leaving| leaving.saturating_sub(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::UnixStream;

    use super::*;

    #[test]
    fn a_panic_ends_only_its_own_connection() {
        tokio::runtime::LocalRuntime::new().unwrap().block_on(async {
            let roster = Rc::<Roster>::default();
            let [mut first, mut second] = [(); 2].map(|()| {
                let (client, mut served) = UnixStream::pair().unwrap();
                roster.spawn(|ticket| async move {
                    let _ticket = ticket;
                    while let Ok(byte) = served.read_u8().await {
                        assert_ne!(byte, b'!', "a bug that this byte sets off");
                        served.write_u8(byte).await.unwrap();
                    }
                });
                client
            });
            first.write_u8(b'!').await.unwrap();
            assert_eq!(first.read(&mut [0]).await.unwrap(), 0);
            second.write_u8(b'a').await.unwrap();
            assert_eq!(second.read_u8().await.unwrap(), b'a');
            assert_eq!((roster.len(), roster.leaving()), (1, 0));
        });
    }
}
