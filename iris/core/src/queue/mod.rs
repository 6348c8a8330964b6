//! Requests that wait for a slot, in a line for each tenant.
//!
//! A freed slot goes to the waiting tenant that holds the least for its weight, and within that tenant
//! to the pattern that has had the fewest slot-seconds. So a quiet tenant never waits behind a hog,
//! nor a quick page behind a slow report.

mod line;
mod ticket;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;
use std::time::Duration;

pub(crate) use line::Line;
use parking_lot::Mutex;
use slab::Slab;
pub use ticket::Ticket;

use crate::lease::RequestState;
use crate::steering::{Claim, Picker};
use crate::{Pool, PoolTenant, Refusal, Selection, Time};

/// In a standing queue a request waits this many of its usual latencies, within the bounds. A burst
/// gets the longest wait, since it will drain.
const WAIT_IN_LATENCIES: f32 = 2.5;
const MIN_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(10);

/// Each freed slot looks at every line.
const MAX_LINES: usize = 1024;

/// Only requests that were tried at a worker differ from the first of their class, and those are few.
const LOOK_AHEAD: usize = 8;

#[derive(Default)]
pub(crate) struct Queue {
    /// Saves the lock while nobody waits.
    pub(crate) in_use: AtomicBool,
    pub(crate) state: Mutex<Lines>,
}

#[derive(Default)]
pub(crate) struct Lines {
    /// None is empty. Each holds keys of `waiters`.
    pub(crate) lines: Vec<Line>,
    pub(crate) waiters: Slab<Waiter>,
}

pub(crate) struct Waiter {
    pub(crate) request: RequestState,
    /// The position in its footprint where a slot has been taken for it.
    pub(crate) granted: Option<usize>,
    waker: Option<Waker>,
}

/// A request that could go to a worker.
struct Turn {
    line: usize,
    class: usize,
    index: usize,
    key: usize,
    /// The worker's, in the tenant's footprint.
    position: usize,
    claim: Claim,
}

impl Pool {
    /// The tenants that have requests waiting, with their number.
    pub fn queues(&self) -> Vec<(Arc<str>, u32)> {
        let state = self.queue.state.lock();
        state.lines.iter().map(|line| (line.tenant.name().clone(), line.len() as u32)).collect()
    }

    #[cold]
    pub(crate) fn enqueue(&self, request: RequestState, now: Time) -> Selection<'_> {
        let tenant = request.tenant.clone();
        let usual = Duration::try_from_secs_f32(request.latency.mean * WAIT_IN_LATENCIES);
        let usual = match request.cost.is_costly && !request.has_history {
            true => MAX_WAIT,
            false => usual.unwrap_or_default().clamp(MIN_WAIT, MAX_WAIT),
        };
        let configured = self.spec.admission.wait;
        let joined =
            if configured == Some(Duration::ZERO) { None } else { self.queue.join(request, now) };
        let Some((key, standing)) = joined else { return Selection::Refuse(self.shed(&tenant)) };

        let is_guess = || tenant.footprint().all(|worker| self.workers()[worker].slots.is_guess());
        let wait = configured
            .unwrap_or_else(|| if standing < usual || is_guess() { MAX_WAIT } else { usual });
        // A slot may have been freed since the request looked.
        tenant.footprint().for_each(|worker| self.serve_queue(worker));
        Selection::Wait(Ticket::new(self, key, now + wait))
    }

    /// Hands out what room a worker has.
    #[inline]
    pub(crate) fn serve_queue(&self, worker: usize) {
        if self.queue.in_use.load(SeqCst) {
            self.hand_out(worker);
        }
    }

    fn hand_out(&self, worker: usize) {
        let slots = &self.workers()[worker].slots;
        let has_room = || slots.free() > 0 || slots.requests() < slots.trial();
        if !has_room() {
            return;
        }

        let state = &mut *self.queue.state.lock();
        while has_room()
            && let Some(turn) = self.next_turn(state, worker)
        {
            let waiter = &mut state.waiters[turn.key];
            if turn.claim == Claim::OverShare || !self.take_slot(&waiter.request, turn.position) {
                break;
            }

            debug_assert!(waiter.granted.is_none(), "a request gets one slot");
            waiter.granted = Some(turn.position);
            if let Some(waker) = waiter.waker.take() {
                waker.wake();
            }
            state.lines[turn.line].serve(turn.class, turn.index, waiter.request.cost.seconds);
            self.queue.remove_if_empty(state, turn.line, self.clock.get());
        }
    }

    fn next_turn(&self, state: &Lines, worker: usize) -> Option<Turn> {
        let rank = |turn: &Turn| {
            let Line { tenant, served, .. } = &state.lines[turn.line];
            // The share that it would have with the slot at stake. A first slot goes before all.
            let share = |held: u32| match held {
                0 => 0.0,
                _ => (held + 1) as f32 / tenant.policy.weight as f32,
            };
            let here = share(tenant.members[turn.position].held.load(Relaxed));
            // Floats that are not negative are ordered as their bits are.
            [here, share(tenant.in_flight()), *served].map(f32::to_bits)
        };

        let (mut firm, mut contingent) = (None, None);
        for turn in (0..state.lines.len()).filter_map(|line| self.turn_of(state, line, worker)) {
            let best = if turn.claim == Claim::IfTakenAnyway { &mut contingent } else { &mut firm };
            *best = best.take().into_iter().chain([turn]).min_by_key(rank);
        }
        let next: Turn = firm?;
        let rival = contingent.filter(|_| next.claim == Claim::Now);
        [next].into_iter().chain(rival).min_by_key(rank)
    }

    fn turn_of(&self, state: &Lines, line: usize, worker: usize) -> Option<Turn> {
        let Line { tenant, classes, .. } = &state.lines[line];
        let position = tenant.footprint().position(|own| own == worker)?;
        let now = self.clock.get();
        let turns = classes.iter().enumerate().filter_map(|(class, waiting)| {
            let picker = |key: usize| Picker::new(self, &state.waiters[key].request);
            let (index, key, picker) = (waiting.in_turn(now).take(LOOK_AHEAD))
                .map(|(index, key)| (index, key, picker(key)))
                .find(|(.., picker)| picker.may_use(position))?;
            let claim = picker.claim_at(position)?;
            Some(Turn { line, class, index, key, position, claim })
        });
        let is_in_order = state.lines[line].is_balanced(now);
        turns.min_by_key(|turn| {
            let class = &classes[turn.class];
            let arrival = is_in_order.then(|| state.waiters[turn.key].request.admitted);
            (turn.claim, arrival, class.served.to_bits(), class.is_costly())
        })
    }

    fn shed(&self, tenant: &Arc<PoolTenant>) -> Refusal {
        self.note_shed(tenant);
        self.reason_for_no_slot(tenant)
    }
}

impl Queue {
    pub(crate) fn fade(&self, elapsed: Duration) {
        if self.in_use.load(Relaxed) {
            self.state.lock().lines.iter_mut().for_each(|line| line.fade(elapsed));
        }
    }

    /// Returns its key, and for how long requests like it have been waiting.
    fn join(&self, request: RequestState, now: Time) -> Option<(usize, Duration)> {
        let Lines { lines, waiters } = &mut *self.state.lock();
        let known = lines.iter().position(|line| Arc::ptr_eq(&line.tenant, &request.tenant));
        if known.is_none() && lines.len() == MAX_LINES {
            return None;
        }
        let line = known.unwrap_or_else(|| {
            lines.push(Line::new(request.tenant.clone(), now));
            lines.len() - 1
        });

        let standing = lines[line].push(waiters.vacant_key(), request.cost, now)?;
        self.in_use.store(true, SeqCst);
        Some((waiters.insert(Waiter { request, granted: None, waker: None }), standing))
    }

    /// A waiter that has its slot is in no line any more, and stays until its ticket collects it.
    fn leave(&self, key: usize, now: Time) -> Waiter {
        let state = &mut *self.state.lock();
        let waiter = state.waiters.remove(key);
        let is_own = |line: &Line| Arc::ptr_eq(&line.tenant, &waiter.request.tenant);
        if waiter.granted.is_none()
            && let Some(line) = state.lines.iter().position(is_own)
        {
            state.lines[line].lose(key, now);
            self.remove_if_empty(state, line, now);
        }
        waiter
    }

    fn remove_if_empty(&self, state: &mut Lines, line: usize, now: Time) {
        if state.lines[line].classes.is_empty() {
            state.lines.remove(line).end(now);
            self.in_use.store(!state.lines.is_empty(), SeqCst);
        }
    }
}
