//! One timer for all the waits of a task. It must stay with that task.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::task::coop::has_budget_remaining;
use tokio::time::{Instant, Sleep, sleep_until};

/// Moving the deadline later is a plain store: the runtime's timer is left to fire early and is
/// only then set again. A busy connection thus hardly ever touches the timer wheel.
pub struct Timer {
    sleep: Pin<Box<Sleep>>,
    deadline: Instant,
    /// When `sleep` ends, and whether it knows the task. Kept here so that a wait need not touch it.
    alarm: Instant,
    will_wake: bool,
}

impl Timer {
    pub fn new(span: Duration) -> Self {
        let deadline = super::now() + span;
        Self { sleep: Box::pin(sleep_until(deadline)), deadline, alarm: deadline, will_wake: false }
    }

    pub fn set(&mut self, span: Duration) {
        self.set_deadline(super::now() + span);
    }

    pub fn set_deadline(&mut self, deadline: Instant) {
        self.deadline = deadline;
        if deadline < self.alarm {
            self.arm();
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.will_wake && super::now() < self.alarm {
            return Poll::Pending;
        }
        while self.sleep.as_mut().poll(cx).is_ready() {
            if self.alarm >= self.deadline {
                return Poll::Ready(());
            }
            self.arm();
        }
        // A task that has used up its turn is told to wait without the timer being set.
        self.will_wake = has_budget_remaining();
        Poll::Pending
    }

    /// Polls until ready, or gives `None` at the deadline.
    pub fn race<T>(
        &mut self,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> impl Future<Output = Option<T>> {
        poll_fn(move |cx| match poll(cx) {
            Poll::Ready(value) => Poll::Ready(Some(value)),
            Poll::Pending => self.poll(cx).map(|()| None),
        })
    }

    fn arm(&mut self) {
        self.alarm = self.deadline;
        self.will_wake = false;
        self.sleep.as_mut().reset(self.deadline);
    }
}
