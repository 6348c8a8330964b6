//! One piece of work's hold on a worker, free of the core's borrows.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use iris_core::{Detached, Failure, GaveUp, Loss, RequestLabel, Rng, Selection, Ticket, Time};

use super::shared::Shared;
use super::snapshot::TopologySnapshot;
use super::{Refusal, Worker};

/// A retry waits at most this long for blame to look at the loss before it.
const JUDGEMENT_WAIT: Duration = Duration::from_millis(100);

/// A slot on a worker, for one request or job. It can be sent to another thread or task.
///
/// Send the work at once, since the worker is timed from the moment of the lease. Hold the lease for
/// as long as the worker is busy, even if whoever asked has left. Dropping it frees the slot and
/// blames nobody.
#[must_use = "dropping a lease frees its slot"]
pub struct Lease {
    shared: Arc<Shared>,
    snapshot: Arc<TopologySnapshot>,
    number: usize,
    /// `None` once it has ended.
    held: Option<Detached>,
    label: RequestLabel,
    is_answered: bool,
}

/// What became of the work. Health, blame and throttling are only as good as these reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The worker answered. In HTTP, with a status below 500.
    Succeeded,
    /// The worker answered that it failed. A storm of such work is throttled. It counts against the
    /// worker only if that fails several tenants whom other workers serve well.
    Failed,
    /// The worker is not there, as when a connection is refused. It is taken out of service.
    Refused,
    /// For another reason, none of the work reached the worker.
    Unsent,
    /// The worker may have had the work, and the connection broke. That alone counts as a crash only if
    /// several tenants' work breaks at once, or the worker's capacity is 1.
    Broken,
    /// The worker had the work, and closed the connection without any answer. That counts as a crash,
    /// though the worker stays in service: it may be a supervisor whose child has died.
    Lost,
    /// As `Broken`, and you know that the worker has died: it has exited, or now refuses connections.
    /// It is taken out of service. Blame is quickest with this, so check after each break.
    Crashed,
    /// You gave up waiting for the worker.
    TimedOut,
}

impl Lease {
    /// Where the work must go.
    pub fn worker(&self) -> &Worker {
        self.snapshot.worker(self.number)
    }

    /// The worker has accepted the work, which goes on as a long-lived stream such as a WebSocket.
    /// From now on the lease counts as load, but takes no slot and is never overdue.
    pub fn become_stream(&mut self) {
        self.record_answer(true);
        self.update(|lease| lease.become_stream());
    }

    /// Reports the outcome and frees the slot.
    pub fn finish(mut self, outcome: Outcome) {
        let snapshot = self.snapshot.clone();
        let failure = match outcome {
            // Only a retry makes the core forget that the work was there. Its selection is dropped.
            Outcome::Refused | Outcome::Unsent => outcome.failure(),
            _ => Failure::Final,
        };
        self.record_loss(outcome);
        drop(self.conclude(&snapshot, outcome, failure));
    }

    /// Reports the outcome, and moves to another of the tenant's workers, in another layer if there
    /// is one. It waits as [`Router::route`](crate::Router::route) does.
    ///
    /// After [`Refused`](Outcome::Refused) and [`Unsent`](Outcome::Unsent) a retry is always safe.
    /// After any other outcome the work may be done twice, and the retry spends the tenant's budget:
    /// a fifth of its requests, and a reserve of 20. One request gets three attempts, not counting
    /// those that were refused, and none after it was lost at two workers.
    ///
    /// # Errors
    ///
    /// If no retry is allowed, or no other worker has room. The outcome counts all the same.
    pub async fn retry(mut self, outcome: Outcome) -> Result<Self, Refusal> {
        if let Some(lost) = self.record_loss(outcome) {
            self.await_judgement(lost).await;
        }

        let snapshot = self.snapshot.clone();
        let selection =
            self.conclude(&snapshot, outcome, outcome.failure()).map_err(|why| match why {
                GaveUp::Quarantined => Refusal::Quarantined,
                _ => Refusal::OutOfRetries,
            })?;
        Self::follow(&self.shared, &snapshot, selection, &self.label).await
    }

    /// [`retry`](Self::retry) for a thread that may block.
    ///
    /// # Errors
    ///
    /// As for [`retry`](Self::retry).
    pub fn blocking_retry(self, outcome: Outcome) -> Result<Self, Refusal> {
        pollster::block_on(self.retry(outcome))
    }

    pub(super) async fn follow(
        shared: &Arc<Shared>,
        snapshot: &Arc<TopologySnapshot>,
        selection: Selection<'_>,
        label: &RequestLabel,
    ) -> Result<Self, Refusal> {
        let decided = match selection {
            Selection::To(lease) => Ok(lease),
            Selection::Wait(ticket) => (wait(shared, ticket).await)
                .and_then(|lease| lease.check_restraints(label, shared.now()).map(|()| lease)),
            Selection::Refuse(refusal) => Err(refusal),
        };
        let mut lease = decided.map_err(Refusal::of)?;
        lease.sent(shared.now(), true, label);
        let shared = shared.clone();
        let snapshot = snapshot.clone();
        let number = lease.worker();
        Ok(Self {
            shared,
            snapshot,
            number,
            held: Some(lease.detach()),
            label: *label,
            is_answered: false,
        })
    }

    /// `snapshot` is the lease's own, which the next route borrows.
    fn conclude<'p>(
        &mut self,
        snapshot: &'p TopologySnapshot,
        outcome: Outcome,
        failure: Failure,
    ) -> Result<Selection<'p>, GaveUp> {
        if let Outcome::Succeeded | Outcome::Failed = outcome {
            self.record_answer(outcome == Outcome::Succeeded);
        }

        let now = self.shared.now();
        let mut lease = snapshot.pool.attach(self.held.take().ok_or(GaveUp::NotReplayable)?);
        if let Outcome::Succeeded | Outcome::Failed | Outcome::TimedOut = outcome {
            lease.finished(now);
        }

        let selection = lease.retry(failure, &self.label, now, &mut Rng::new());
        // Only now, or the tenant that found a worker dead would seem to have been there as it died.
        if outcome == Outcome::Refused {
            snapshot.record_refusal(self.number, now);
            self.shared.tick_now();
        }
        selection
    }

    /// Returns the time, if the outcome is a loss.
    fn record_loss(&mut self, outcome: Outcome) -> Option<Time> {
        let is_alone = self.snapshot.pool.workers()[self.number].capacity() == Some(1);
        let loss = match outcome {
            Outcome::Broken if !is_alone => Loss::CutShort,
            Outcome::Broken | Outcome::Lost | Outcome::Crashed => Loss::Closed,
            _ => return None,
        };

        let now = self.shared.now();
        self.update(|lease| lease.lost(now, loss));
        self.snapshot.mark_alive(self.number);
        if outcome == Outcome::Crashed {
            self.snapshot.record_refusal(self.number, now);
        }
        self.shared.tick_now();
        Some(now)
    }

    /// This loss may be the one that proves the work deadly, and then it must kill no more.
    async fn await_judgement(&mut self, lost: Time) {
        let shared = self.shared.clone();
        let next_tick = shared.alarms.set(lost);
        poll_fn(|cx| {
            next_tick.is_due(lost, cx.waker());
            let mut is_over = shared.now().since(lost) >= JUDGEMENT_WAIT;
            self.update(|lease| is_over |= lease.is_judged(lost));
            if is_over { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    fn record_answer(&mut self, is_good: bool) {
        if !std::mem::replace(&mut self.is_answered, true) {
            let now = self.shared.now();
            self.snapshot.mark_alive(self.number);
            self.update(|lease| lease.answered(now, is_good));
        }
    }

    fn update(&mut self, change: impl FnOnce(&mut iris_core::Lease<'_>)) {
        self.held = self.held.take().map(|held| {
            let mut lease = self.snapshot.pool.attach(held);
            change(&mut lease);
            lease.detach()
        });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        drop(self.held.take().map(|held| self.snapshot.pool.attach(held)));
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("worker", self.worker()).finish_non_exhaustive()
    }
}

impl Outcome {
    /// As a reason to try elsewhere.
    fn failure(self) -> Failure {
        match self {
            Self::Refused => Failure::Refused,
            Self::Unsent => Failure::Unsent,
            _ => Failure::Replayable,
        }
    }
}

async fn wait<'p>(
    shared: &Shared,
    ticket: Ticket<'p>,
) -> Result<iris_core::Lease<'p>, iris_core::Refusal> {
    let alarm = shared.alarms.set(ticket.deadline());
    poll_fn(|cx| match ticket.is_granted(cx.waker()) || alarm.is_due(shared.now(), cx.waker()) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
    .await;
    ticket.redeem()
}
