//! One thread's open connections to workers, between requests.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::link::Link;
use crate::fleet::Fleet;

const SWEEP: Duration = Duration::from_millis(500);

/// Links with the time at which each expires, oldest first.
type Queue = VecDeque<(Instant, Link)>;

/// By pool and worker.
pub(in crate::proxy) struct IdleLinks(RefCell<Vec<Vec<Queue>>>);

impl IdleLinks {
    pub(in crate::proxy) fn new(fleet: &Fleet) -> Self {
        let queues = |workers| std::iter::repeat_with(Queue::new).take(workers).collect();
        Self(RefCell::new(fleet.pools.iter().map(|pool| queues(pool.endpoints.len())).collect()))
    }

    /// The link used last, which the worker is least likely to have closed.
    pub(super) fn take(&self, pool: usize, worker: usize, carefully: bool) -> Option<Link> {
        let (queue, now) = (&mut self.0.borrow_mut()[pool][worker], Instant::now());
        std::iter::from_fn(|| queue.pop_back()).find_map(|(expires, mut link)| {
            (now < expires && link.is_usable(carefully)).then_some(link)
        })
    }

    pub(super) fn put(&self, pool: usize, worker: usize, link: Link, expires: Instant) {
        self.0.borrow_mut()[pool][worker].push_back((expires, link));
    }

    /// Frees their descriptors.
    pub(in crate::proxy) fn clear(&self) {
        self.0.borrow_mut().iter_mut().flatten().for_each(|queue| *queue = Queue::new());
    }

    /// Closes links as they expire. Never returns.
    pub(in crate::proxy) async fn expire(&self) {
        loop {
            tokio::time::sleep(SWEEP).await;
            let now = Instant::now();
            for queue in self.0.borrow_mut().iter_mut().flatten() {
                while queue.pop_front_if(|(expires, _)| *expires <= now).is_some() {}
                queue.shrink_to(queue.len() * 2);
            }
        }
    }
}
