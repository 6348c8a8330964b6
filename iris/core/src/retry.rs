//! What limits retries: attempts per request, and a budget per tenant.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

/// The budget counts thousandths of a retry.
const ONE_RETRY: u32 = 1000;

#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    /// Workers that one request may try, at most [`FailedAttempts::MAX`].
    pub attempts: usize,
    /// Retries that each request earns its tenant.
    pub budget: f64,
    /// Retries that a quiet tenant may save up.
    pub burst: u32,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { attempts: 3, budget: 0.2, burst: 20 }
    }
}

/// The positions in its tenant's footprint where one request has failed. Most have none, and a small
/// lease is quicker to move.
#[derive(Clone, Debug, Default)]
pub struct FailedAttempts(Option<Box<Failures>>);

#[derive(Clone, Debug, Default)]
struct Failures {
    positions: ArrayVec<usize, { FailedAttempts::MAX }>,
    refused: usize,
    has_loss: bool,
}

impl FailedAttempts {
    /// Each attempt of a poison request kills a worker, so there is no use for more.
    pub const MAX: usize = 8;

    /// Notes a failure, and says whether another attempt is allowed. A refused connection is not
    /// counted against the policy: it took no time, did no harm, and took that worker out.
    pub(crate) fn push(&mut self, position: usize, is_refused: bool, policy: &RetryPolicy) -> bool {
        let Failures { positions, refused, .. } = &mut **self.0.get_or_insert_default();
        debug_assert!(!positions.contains(&position), "a request tries each worker once");
        if positions.try_push(position).is_ok() {
            *refused += usize::from(is_refused);
        }
        !positions.is_full() && positions.len() - *refused < policy.attempts
    }

    /// The request was at a worker that may have come to harm by it.
    pub(crate) fn note_loss(&mut self) {
        self.0.get_or_insert_default().has_loss = true;
    }

    #[inline]
    pub(crate) fn has_loss(&self) -> bool {
        self.0.as_ref().is_some_and(|failures| failures.has_loss)
    }

    #[inline]
    pub(crate) fn positions(&self) -> &[usize] {
        self.0.as_ref().map_or(&[], |failures| &failures.positions)
    }
}

#[derive(Debug)]
pub(crate) struct RetryBudget(AtomicU32);

impl RetryBudget {
    pub(crate) fn new(policy: &RetryPolicy) -> Self {
        Self(AtomicU32::new(policy.burst.saturating_mul(ONE_RETRY)))
    }

    /// Savings may exceed the burst by what is in flight: a lost layer fails a busy tenant's
    /// requests all at once, and there can be more of them than any fixed burst.
    #[inline]
    pub(crate) fn earn(&self, policy: &RetryPolicy, in_flight: u32) {
        let cap = policy.burst.saturating_add(in_flight).saturating_mul(ONE_RETRY);
        let earned = (policy.budget * f64::from(ONE_RETRY)) as u32;
        let _ = self.0.fetch_update(Relaxed, Relaxed, |saved| {
            Some(saved.saturating_add(earned).min(cap)).filter(|&next| next != saved)
        });
    }

    pub(crate) fn copy(&self) -> Self {
        Self(self.0.load(Relaxed).into())
    }

    pub(crate) fn spend(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |saved| saved.checked_sub(ONE_RETRY)).is_ok()
    }
}
