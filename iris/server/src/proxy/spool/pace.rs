//! Noticing that a client has become slow, while a worker waits for it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

pub struct Pace {
    period: Duration,
    timer: Pin<Box<Sleep>>,
    /// When this period began, and the client's count of bytes then.
    start: (Instant, u64),
    slow_for: Duration,
}

impl Pace {
    pub fn new(period: Duration, bytes: u64) -> Self {
        Self {
            period,
            timer: Box::pin(sleep(period)),
            start: (Instant::now(), bytes),
            slow_for: Duration::ZERO,
        }
    }

    /// Ready after each period, with the time for which the client has been below `least` bytes a second.
    pub fn poll(&mut self, cx: &mut Context<'_>, bytes: u64, least: f64) -> Poll<Duration> {
        ready!(self.timer.as_mut().poll(cx));
        let now = Instant::now();
        let (began, before) = std::mem::replace(&mut self.start, (now, bytes));
        let is_slow = (bytes.saturating_sub(before) as f64) < least * (now - began).as_secs_f64();
        self.slow_for = if is_slow { self.slow_for + self.period } else { Duration::ZERO };
        self.timer.as_mut().reset(now + self.period);
        Poll::Ready(self.slow_for)
    }
}
