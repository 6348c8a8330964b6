//! A request that nobody waits for any more. The worker is still busy with it, so it keeps its slot.

use std::future::poll_fn;
use std::sync::Arc;

use iris_core::Detached;

use super::head_limits;
use super::link::Link;
use crate::fleet::{Fleet, Seat};

pub(super) struct Orphan {
    pub(super) pool: usize,
    pub(super) lease: Detached,
    pub(super) link: Link,
    /// Whether the worker has all of the request.
    pub(super) was_sent_whole: bool,
    /// Its client's, if that has gone: leaving must not make room for more.
    pub(super) seat: Option<Seat>,
}

impl Orphan {
    /// Waits, in a task of its own, until the worker answers, closes or runs out of time.
    pub(super) fn wait_out(self, fleet: Arc<Fleet>) {
        let Self { pool, lease, mut link, was_sent_whole, seat } = self;
        tokio::task::spawn_local(async move {
            let (pool, limits, _seat) =
                (&fleet.pools[pool], head_limits(&fleet.config.limits), seat);
            let mut lease = pool.routing.attach(lease);
            let answer = async {
                let mut is_due = was_sent_whole || link.cut_request_short().await;
                while is_due {
                    let head =
                        poll_fn(|cx| link.poll_head(cx, limits, false, |head| Ok(head.status)))
                            .await;
                    is_due = head
                        .is_ok_and(|status| status.is_informational() && status.as_u16() != 101);
                    if let (Ok(status), false) = (head, is_due) {
                        lease.answered(fleet.now(), !status.is_server_error());
                    }
                }
            };
            let _ = tokio::time::timeout(pool.config.timeouts.response, answer).await;
            lease.finished(fleet.now());
        });
    }
}
