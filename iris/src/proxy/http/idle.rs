//! One thread's open connections to workers, between requests.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::link::Link;
use crate::net;

const SWEEP: Duration = Duration::from_millis(500);

/// Links with the time at which each expires, oldest first.
type Queue = VecDeque<(Instant, Link)>;

/// From [`Pool::link_key`](crate::fleet::Pool::link_key).
type Key = (u64, u64);

#[derive(Default)]
pub(in crate::proxy) struct IdleLinks(RefCell<HashMap<Key, Queue>>);

impl IdleLinks {
    /// The link used last, which the worker is least likely to have closed.
    pub(super) fn take(&self, key: Key, carefully: bool) -> Option<Link> {
        let (mut queues, now) = (self.0.borrow_mut(), net::now());
        let queue = queues.get_mut(&key)?;
        std::iter::from_fn(|| queue.pop_back()).find_map(|(expires, mut link)| {
            (now < expires && link.is_usable(carefully)).then_some(link)
        })
    }

    pub(super) fn put(&self, key: Key, link: Link, expires: Instant) {
        self.0.borrow_mut().entry(key).or_default().push_back((expires, link));
    }

    /// Frees their descriptors.
    pub(in crate::proxy) fn clear(&self) {
        self.0.borrow_mut().clear();
    }

    /// Closes links as they expire. Never returns.
    pub(in crate::proxy) async fn expire(&self) {
        loop {
            tokio::time::sleep(SWEEP).await;
            let now = net::now();
            self.0.borrow_mut().retain(|_, queue| {
                while queue.pop_front_if(|(expires, _)| *expires <= now).is_some() {}
                queue.shrink_to(queue.len() * 2);
                !queue.is_empty()
            });
        }
    }
}
