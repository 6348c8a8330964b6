//! The time, read at most once each time that a connection's task runs.
//!
//! A request asks for the time a dozen times, and its task runs for microseconds at a stretch.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::time::Instant;

thread_local! {
    /// Set only while a [`Clocked`] future is polled.
    static HELD: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Inside a [`clocked`] future, the time at which it was polled. Elsewhere, the clock's.
#[inline]
pub fn now() -> Instant {
    HELD.get().unwrap_or_else(Instant::now)
}

pub fn clocked<F: Future>(future: F) -> Clocked<F> {
    Clocked { future }
}

pin_project_lite::pin_project! {
    /// An `async` block would keep room for two copies of the future.
    pub struct Clocked<F> {
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for Clocked<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        /// A panic must not leave the thread's time standing.
        struct Release;
        impl Drop for Release {
            fn drop(&mut self) {
                HELD.set(None);
            }
        }
        HELD.set(Some(Instant::now()));
        let _release = Release;
        self.project().future.poll(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn time_stands_still_only_within_one_poll() {
        let pause = || std::thread::sleep(Duration::from_millis(1));
        let last = clocked(async {
            let first = now();
            pause();
            assert_eq!(now(), first);
            tokio::task::yield_now().await;
            assert!(now() > first);
            now()
        });
        let last = last.await;
        pause();
        assert!(now() > last);
    }
}
