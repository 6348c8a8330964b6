//! Requests that wait for a slot, in a line for each tenant.
//!
//! A freed slot goes to the waiting tenant that holds the least of that worker for its weight. So a
//! quiet tenant never waits behind a hog, and tenants that compete for a worker share it by weight.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;

use crate::lease::RequestState;
use crate::steering::Picker;
use crate::{Lease, Pool, PoolTenant, Refusal, Selection, Time};

/// By default a request waits this many of its tenant's usual latencies, within the bounds.
const WAIT_IN_LATENCIES: f32 = 2.5;
const MIN_WAIT: f32 = 1.0;
const MAX_WAIT: f32 = 10.0;

const MAX_LINE: usize = 512;

/// Each freed slot looks at every line.
const MAX_LINES: usize = 1024;

#[derive(Default)]
pub(crate) struct Queue {
    /// Saves the lock while nobody waits.
    pub(crate) in_use: AtomicBool,
    pub(crate) state: Mutex<Lines>,
}

#[derive(Default)]
pub(crate) struct Lines {
    /// None is empty. Each holds keys of `waiters`, oldest first.
    pub(crate) lines: Vec<(Arc<PoolTenant>, VecDeque<usize>)>,
    pub(crate) waiters: Slab<Waiter>,
}

pub(crate) struct Waiter {
    pub(crate) request: RequestState,
    /// The position in its footprint where a slot has been taken for it.
    pub(crate) granted: Option<usize>,
    waker: Option<Waker>,
}

/// A request's claim in the queue. Dropping it leaves the queue.
#[must_use]
pub struct Ticket<'a> {
    pool: &'a Pool,
    /// `None` once it has left.
    key: Option<usize>,
    deadline: Time,
}

impl Pool {
    #[cold]
    pub(crate) fn enqueue(&self, request: RequestState, now: Time) -> Selection<'_> {
        let tenant = request.tenant.clone();
        let usual = (request.tenant_latency * WAIT_IN_LATENCIES).clamp(MIN_WAIT, MAX_WAIT);
        let wait = self.spec.admission.wait.unwrap_or_else(|| Duration::from_secs_f32(usual));
        let key = if wait.is_zero() { None } else { self.queue.join(request) };
        if key.is_none() {
            return Selection::Refuse(self.shed(&tenant));
        }

        // A slot may have been freed since the request looked.
        tenant.footprint().for_each(|worker| self.serve_queue(worker));
        Selection::Wait(Ticket { pool: self, key, deadline: now + wait })
    }

    /// Hands out what room a worker has.
    #[inline]
    pub(crate) fn serve_queue(&self, worker: usize) {
        if self.queue.in_use.load(SeqCst) && self.workers()[worker].free_slots() > 0 {
            self.hand_out(worker);
        }
    }

    fn hand_out(&self, worker: usize) {
        let state = &mut *self.queue.state.lock();
        while let Some((line, index, position)) = self.next_in_line(state, worker) {
            let (tenant, keys) = &state.lines[line];
            let waiter = &mut state.waiters[keys[index]];
            let has_share = self.has_share(&tenant.members[position], &self.workers()[worker]);
            if !has_share || !self.take_slot(&waiter.request, position) {
                break;
            }

            debug_assert!(waiter.granted.is_none(), "a request gets one slot");
            waiter.granted = Some(position);
            if let Some(waker) = waiter.waker.take() {
                waker.wake();
            }
            self.queue.remove(state, line, index);
        }
    }

    /// The line that is next at a worker, the first request in it that can go there, and the
    /// worker's position in that tenant's footprint.
    fn next_in_line(&self, state: &Lines, worker: usize) -> Option<(usize, usize, usize)> {
        let candidates = state.lines.iter().enumerate().filter_map(|(line, (tenant, keys))| {
            let position = tenant.footprint().position(|own| own == worker)?;
            let may_go =
                |&key: &usize| Picker::new(self, &state.waiters[key].request).may_use(position);
            // Only requests that were tried there differ from the first, and those are few.
            let index = keys.iter().take(8).position(may_go)?;
            // The share that it would have with the slot at stake. A first slot goes before all.
            let share = |held: u32| match held {
                0 => 0.0,
                _ => f64::from(held + 1) / f64::from(tenant.policy.weight),
            };
            let rank =
                (share(tenant.members[position].held.load(Relaxed)), share(tenant.in_flight()));
            Some((rank, (line, index, position)))
        });
        let best =
            candidates.min_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        best.map(|(_, found)| found)
    }

    fn shed(&self, tenant: &Arc<PoolTenant>) -> Refusal {
        self.note_shed(tenant);
        self.reason_for_no_slot(tenant)
    }
}

impl Queue {
    fn join(&self, request: RequestState) -> Option<usize> {
        let Lines { lines, waiters } = &mut *self.state.lock();
        let known = lines.iter().position(|(tenant, _)| Arc::ptr_eq(tenant, &request.tenant));
        if known.map_or(lines.len() == MAX_LINES, |line| lines[line].1.len() == MAX_LINE) {
            return None;
        }

        let line = known.unwrap_or_else(|| {
            lines.push((request.tenant.clone(), VecDeque::new()));
            lines.len() - 1
        });

        request.tenant.queued.fetch_add(1, Relaxed);
        self.in_use.store(true, SeqCst);
        let key = waiters.insert(Waiter { request, granted: None, waker: None });
        lines[line].1.push_back(key);
        Some(key)
    }

    /// Takes a request out of its line. Its waiter stays until its ticket collects it.
    fn remove(&self, state: &mut Lines, line: usize, index: usize) {
        let (tenant, keys) = &mut state.lines[line];
        debug_assert_eq!(tenant.queued() as usize, keys.len());

        keys.remove(index);
        tenant.queued.fetch_sub(1, Relaxed);
        if keys.is_empty() {
            state.lines.remove(line);
            self.in_use.store(!state.lines.is_empty(), SeqCst);
        }
    }

    fn leave(&self, key: usize) -> Waiter {
        let state = &mut *self.state.lock();
        let waiter = state.waiters.remove(key);
        if waiter.granted.is_none()
            && let Some(line) =
                state.lines.iter().position(|(t, _)| Arc::ptr_eq(t, &waiter.request.tenant))
            && let Some(index) = state.lines[line].1.iter().position(|&other| other == key)
        {
            self.remove(state, line, index);
        }
        waiter
    }
}

impl<'a> Ticket<'a> {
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
        let Waiter { request, granted, .. } = self.pool.queue.leave(self.key.take()?);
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
