//! One timer for all the waits of a task.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// Moving the deadline later is a plain store: the runtime's timer is left to fire early and is
/// only then set again. A busy connection thus hardly ever touches the timer wheel.
pub struct Timer {
    sleep: Pin<Box<Sleep>>,
    deadline: Instant,
}

impl Timer {
    pub fn new(span: Duration) -> Self {
        let sleep = Box::pin(sleep_until(super::now() + span));
        Self { deadline: sleep.deadline(), sleep }
    }

    pub fn set(&mut self, span: Duration) {
        self.set_deadline(super::now() + span);
    }

    pub fn set_deadline(&mut self, deadline: Instant) {
        self.deadline = deadline;
        if deadline < self.sleep.deadline() {
            self.sleep.as_mut().reset(deadline);
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(self.sleep.as_mut().poll(cx));
            if self.sleep.deadline() >= self.deadline {
                return Poll::Ready(());
            }
            self.sleep.as_mut().reset(self.deadline);
        }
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
}
