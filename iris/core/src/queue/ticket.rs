//! A request's claim in the queue.

use std::sync::Arc;
use std::task::Waker;

use super::Waiter;
use crate::{Lease, Pool, PoolTenant, Refusal, Time};

/// Dropping it leaves the queue.
#[must_use]
pub struct Ticket<'a> {
    pool: &'a Pool,
    /// `None` once it has left.
    key: Option<usize>,
    deadline: Time,
}

impl<'a> Ticket<'a> {
    pub(super) fn new(pool: &'a Pool, key: usize, deadline: Time) -> Self {
        Self { pool, key: Some(key), deadline }
    }

    /// When to give up.
    pub fn deadline(&self) -> Time {
        self.deadline
    }

    /// Whether it has a slot. If not, `waker` is woken when it does.
    pub fn is_granted(&self, waker: &Waker) -> bool {
        self.key.is_none_or(|key| {
            let waiter = &mut self.pool.queue.state.lock().waiters[key];
            waiter.waker = Some(waker.clone());
            waiter.granted.is_some()
        })
    }

    /// Ends the wait, with the slot if there is one.
    pub fn redeem(mut self) -> Result<Lease<'a>, Refusal> {
        self.leave().ok_or(Refusal::NoRoom)?.map_err(|tenant| self.pool.shed(&tenant))
    }

    fn leave(&mut self) -> Option<Result<Lease<'a>, Arc<PoolTenant>>> {
        let now = self.pool.clock.get();
        let Waiter { request, granted, .. } = self.pool.queue.leave(self.key.take()?, now);
        Some(match granted {
            Some(position) => Ok(self.pool.lease(request, position)),
            None => Err(request.tenant),
        })
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        drop(self.leave());
    }
}
