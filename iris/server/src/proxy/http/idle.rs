//! One thread's open connections to workers, between requests.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use iris_core::Rng;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use super::link::Link;
use super::reuse::Owner;
use crate::net;
use crate::state::{Endpoint, Eviction, Pool, ServerState};

const SWEEP: Duration = Duration::from_millis(250);

/// Per worker, if its capacity is unknown. Many have only 1,024 descriptors, for several routers.
const DEFAULT_MAX_IDLE: u32 = 128;

/// Per worker, whatever its capacity. Finding an owner's link reads through them.
const MAX_IDLE: u32 = 1024;

/// The longest that a request waits for another thread to close a link.
const EVICTION_WAIT: Duration = Duration::from_millis(50);

/// When links are opened by the thousand and few are reused, keeping them only makes them dearer to
/// close. One in so many is still kept, so that each busy tenant soon has its own.
const MAX_MISSES: u32 = 1024;
const MISSES_PER_HIT: u32 = 4;
const KEPT_ONE_IN: u32 = 64;

#[derive(Default)]
pub(in crate::proxy) struct IdleLinks {
    /// By the serial of their endpoint.
    queues: RefCell<HashMap<u64, Queue>>,
    count: Cell<usize>,
    /// New links of late, less [`MISSES_PER_HIT`] for each one that was reused.
    misses: Cell<u32>,
}

/// The links to one worker, oldest first.
struct Queue {
    endpoint: Arc<Endpoint>,
    /// Apart from `links`, so that a search reads few cache lines.
    owners: VecDeque<Owner>,
    /// With the time at which each expires.
    links: VecDeque<(Instant, Link)>,
}

impl IdleLinks {
    pub(super) fn has(&self, endpoint: &Endpoint, owner: Owner) -> bool {
        let queues = self.queues.borrow();
        queues.get(&endpoint.serial).is_some_and(|queue| queue.newest_of(owner).is_some())
    }

    /// The owner's link that was used last, which the worker is least likely to have closed.
    pub(super) fn take(&self, endpoint: &Endpoint, owner: Owner, carefully: bool) -> Option<Link> {
        let mut queues = self.queues.borrow_mut();
        let queue = queues.get_mut(&endpoint.serial)?;
        loop {
            let (expires, mut link) = self.remove(queue, queue.newest_of(owner)?)?;
            if net::now() < expires && link.is_usable(carefully) {
                return Some(link);
            }
            link.close(endpoint);
        }
    }

    /// Counts a link that is done with its request. Returns whether pooling it is likely to pay.
    pub(super) fn is_worth_keeping(&self, was_reused: bool, rng: &mut Rng) -> bool {
        self.misses.update(|misses| match was_reused {
            true => misses.saturating_sub(MISSES_PER_HIT),
            false => misses.saturating_add(1),
        });
        was_reused || self.misses.get() <= MAX_MISSES || rng.u32(..KEPT_ONE_IN) == 0
    }

    pub(super) fn put(
        &self,
        server: &ServerState,
        pool: &Pool,
        worker: usize,
        owner: Owner,
        link: Link,
    ) {
        let endpoint = &pool.endpoints[worker];
        let mut queues = self.queues.borrow_mut();
        let queue = queues.entry(endpoint.serial).or_insert_with(|| Queue::new(endpoint));
        queue.owners.push_back(owner);
        queue.links.push_back((net::now() + pool.config.timeouts.idle, link));
        self.count.set(self.count.get() + 1);
        let idle = endpoint.idle_connections.fetch_add(1, Relaxed) + 1;

        let capacity = pool.routing.workers()[worker].capacity();
        let max_idle = capacity.unwrap_or(DEFAULT_MAX_IDLE).min(MAX_IDLE);
        if idle > max_idle || self.count.get() > server.permits.idle_connections_per_thread() {
            self.close_at(queue, 0);
        }
    }

    /// Call it before opening a connection, with a slot of the worker in hand. Some servers spend a
    /// slot on an idle connection, so idle and busy ones together must fit its capacity.
    pub(super) async fn make_room(&self, server: &ServerState, pool: &Pool, worker: usize) {
        let endpoint = &pool.endpoints[worker];
        let worker = &pool.routing.workers()[worker];
        let Some(capacity) = worker.capacity() else { return };
        let idle = endpoint.idle_connections.load(Relaxed);
        if idle == 0 || idle + worker.requests() <= capacity || self.close_oldest(endpoint.serial) {
            return;
        }

        let (done, closed) = oneshot::channel();
        let eviction = Eviction { endpoint: endpoint.serial, done: Mutex::new(Some(done)).into() };
        if server.evictions.send(eviction).is_ok() {
            // If no thread has a link any more, the last to look drops the sender.
            let _ = timeout(EVICTION_WAIT, closed).await;
        }
    }

    /// Closes the links to one worker that only this client connection could have used.
    pub(super) fn close_private(&self, endpoint: u64, client: u64) {
        let mut queues = self.queues.borrow_mut();
        let Some(queue) = queues.get_mut(&endpoint) else { return };
        while let Some(position) = queue.owners.iter().rposition(|owner| owner.client == client) {
            self.close_at(queue, position);
        }
    }

    /// Frees their descriptors.
    pub(in crate::proxy) fn clear(&self) {
        self.close_while(|_| true);
    }

    /// Closes links as they expire, or as other threads need their room. Never returns.
    pub(in crate::proxy) async fn maintain(&self, server: &ServerState) {
        let mut evictions = server.evictions.subscribe();
        let mut sweeps = interval(SWEEP);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = sweeps.tick() => {
                    let now = Instant::now();
                    self.close_while(|expires| expires <= now);
                    self.misses.update(|misses| misses - misses.div_ceil(16));
                }
                eviction = evictions.recv() => eviction.into_iter().for_each(|e| self.evict(&e)),
            }
        }
    }

    fn evict(&self, eviction: &Eviction) {
        let mut done = eviction.done.lock();
        if done.is_some() && self.close_oldest(eviction.endpoint) {
            *done = None;
        }
    }

    /// Returns whether there was one.
    fn close_oldest(&self, endpoint: u64) -> bool {
        self.queues.borrow_mut().get_mut(&endpoint).is_some_and(|queue| self.close_at(queue, 0))
    }

    fn close_while(&self, is_due: impl Fn(Instant) -> bool) {
        self.queues.borrow_mut().retain(|_, queue| {
            while queue.links.front().is_some_and(|(expires, _)| is_due(*expires)) {
                self.close_at(queue, 0);
            }
            !queue.links.is_empty()
        });
    }

    fn close_at(&self, queue: &mut Queue, position: usize) -> bool {
        self.remove(queue, position).map(|(_, link)| link.close(&queue.endpoint)).is_some()
    }

    fn remove(&self, queue: &mut Queue, position: usize) -> Option<(Instant, Link)> {
        queue.owners.remove(position)?;
        queue.endpoint.idle_connections.fetch_sub(1, Relaxed);
        self.count.set(self.count.get() - 1);
        queue.links.remove(position)
    }
}

impl Queue {
    fn new(endpoint: &Arc<Endpoint>) -> Self {
        Self { endpoint: endpoint.clone(), owners: VecDeque::new(), links: VecDeque::new() }
    }

    fn newest_of(&self, owner: Owner) -> Option<usize> {
        self.owners.iter().rposition(|candidate| *candidate == owner)
    }
}
