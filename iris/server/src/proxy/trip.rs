//! The way of a request or connection to a worker. Every protocol steers and retries through here.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use iris_core::{
    Affinity, Detached, Failure, Lease, Probe, Refusal, Selection, TenantState, Ticket, Time, Work,
};

use super::call::Call;
use super::http::Reuse;
use super::reason::Reason;
use super::record::Record;
use crate::net::BufferedStream;
use crate::state::{DialError, Endpoint, Opener, Pool, Security, Tenant};
use crate::telemetry::LogRateLimit;

/// Ready when the client has gone, so that it gives up its place in the queue.
pub(super) type Gone<'a> = &'a mut dyn FnMut(&mut Context<'_>) -> Poll<()>;

pub(super) struct Trip<'a> {
    pub(super) call: &'a Call,
    pub(super) pool: &'a Pool,
    pub(super) lease: Lease<'a>,
    course: Course,
}

/// Where a request is being routed.
struct Course {
    work: Work,
    pool: usize,
    /// The tenant's state in that pool.
    tenant: Arc<Tenant>,
    leg: Leg,
}

/// A request leaves its own pool at most once.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leg {
    Home,
    Fallback,
    Quarantine,
}

impl<'a> Trip<'a> {
    pub(super) async fn begin(
        call: &'a Call,
        tenant: Arc<Tenant>,
        work: Work,
        record: &mut Record,
        gone: Gone<'_>,
    ) -> Result<Self, Reason> {
        let course = Course { work, pool: record.pool, tenant, leg: Leg::Home };
        match course.select(call) {
            Selection::To(lease) => Ok(course.arrive(call, lease, record)),
            selection => Box::pin(course.follow(call, selection, record, gone)).await,
        }
    }

    /// Moves on to another worker, or gives the reason that the client gets.
    pub(super) async fn retry(
        self,
        (failure, reason): (Failure, Reason),
        record: &mut Record,
        gone: Gone<'_>,
    ) -> Result<Self, Reason> {
        let (now, Self { call, lease, course, .. }) = (self.now(), self);
        let failure = if course.leg == Leg::Quarantine && failure == Failure::Replayable {
            Failure::Final
        } else {
            failure
        };
        let selection = lease.retry(failure, now, &mut call.local().rng.borrow_mut());
        call.server().tick_now.notify_one();
        let next = course.follow(call, selection.map_err(|_| reason)?, record, gone).await;
        next.map_err(|refusal| if reason == Reason::ConnectFailed { refusal } else { reason })
    }

    /// Moves an overdue request to a sound worker, if its own is in trouble. Returns the old lease.
    pub(super) fn hedge(&mut self, record: &mut Record) -> Option<Detached> {
        let rng = &mut self.call.local().rng.borrow_mut();
        let relief = (self.course.leg != Leg::Quarantine).then(|| self.lease.hedge(rng))??;
        let abandoned = std::mem::replace(&mut self.lease, relief).detach();
        self.note_in(record);
        Some(abandoned)
    }

    pub(super) fn endpoint(&self) -> &'a Endpoint {
        &self.pool.endpoints[self.lease.worker()]
    }

    pub(super) fn reuse(&self) -> Reuse<'a> {
        Reuse::new(self.call, self.pool, &self.course.tenant)
    }

    /// Opens a new connection to the leased worker, and draws the conclusions if that fails.
    pub(super) async fn dial(
        &self,
        security: Security,
        opener: Opener,
    ) -> Result<BufferedStream, (Failure, Reason)> {
        static EXHAUSTED: LogRateLimit = LogRateLimit::new();
        let (local, worker) = (self.call.local(), self.lease.worker());
        let dial = || self.pool.dial(worker, || self.call.origin(), security, opener);
        let mut dialled = dial().await;
        if matches!(dialled, Err(DialError::Exhausted(_))) {
            local.idle_links.clear();
            local.evict(None);
            tokio::task::yield_now().await;
            dialled = dial().await;
        }
        dialled.map_err(|error| {
            let setback = match error {
                DialError::Exhausted(_) => {
                    if EXHAUSTED.allows() {
                        tracing::warn!(%error, "cannot connect to workers for now");
                    }
                    return (Failure::Unsent, Reason::RouterExhausted);
                }
                DialError::Refused => {
                    local.server.record_probe(
                        self.pool,
                        worker,
                        Probe::Refused,
                        &error.to_string(),
                    );
                    (Failure::Refused, Reason::ConnectFailed)
                }
                DialError::Busy | DialError::Other(_) => (Failure::Unsent, Reason::ConnectFailed),
                DialError::TimedOut | DialError::HandshakeTimedOut => {
                    (Failure::Unsent, Reason::ConnectTimeout)
                }
                DialError::Dns(_) => (Failure::Unsent, Reason::DnsFailed),
                DialError::Tls(_) => (Failure::Unsent, Reason::WorkerTlsFailed),
            };
            self.request_probe();
            setback
        })
    }

    /// The worker has begun to answer. The answer is good if its status is below 500.
    pub(super) fn note_answer(&mut self, is_good: bool) {
        self.lease.answered(self.now(), is_good);
    }

    /// The worker has sent something.
    pub(super) fn note_life(&self) {
        let heard = &self.endpoint().heard_from;
        // Reading first keeps the common case from writing.
        if !heard.load(Relaxed) {
            heard.store(true, Relaxed);
        }
    }

    pub(super) fn request_probe(&self) {
        self.pool.request_probe(self.lease.worker());
    }

    pub(super) fn report_load(&self, utilization: Option<f32>) {
        if let Some(utilization) = utilization {
            self.pool.routing.workers()[self.lease.worker()].report_load(utilization, self.now());
        }
    }

    pub(super) fn now(&self) -> Time {
        self.call.server().now()
    }

    pub(super) fn pool_position(&self) -> usize {
        self.course.pool
    }

    fn note_in(&self, record: &mut Record) {
        record.worker = Some((self.pool_position(), self.lease.worker()));
        record.attempts += 1;
        self.endpoint().attempts.fetch_add(1, Relaxed);
    }
}

impl Course {
    fn select<'a>(&self, call: &'a Call) -> Selection<'a> {
        let pool = &call.snapshot().pools[self.pool];
        let reuse = Reuse::new(call, pool, &self.tenant);
        let has_link = |worker| reuse.has_link(worker);
        let affinity = match self.work {
            Work::Request => {
                Affinity { session: reuse.session(), has_idle_connection: Some(&has_link) }
            }
            Work::Stream => Affinity::NONE,
        };

        let rng = &mut call.local().rng.borrow_mut();
        pool.routing.select_with(
            &self.tenant.routing,
            self.work,
            affinity,
            call.server().now(),
            rng,
        )
    }

    fn arrive<'a>(self, call: &'a Call, lease: Lease<'a>, record: &mut Record) -> Trip<'a> {
        let trip = Trip { call, pool: &call.snapshot().pools[self.pool], lease, course: self };
        trip.note_in(record);
        trip
    }

    async fn follow<'a>(
        mut self,
        call: &'a Call,
        mut selection: Selection<'a>,
        record: &mut Record,
        gone: Gone<'_>,
    ) -> Result<Trip<'a>, Reason> {
        loop {
            let decided = match selection {
                Selection::To(lease) => Ok(lease),
                Selection::Wait(ticket) => match wait(call, ticket, gone).await? {
                    // The verdict came while it waited.
                    _ if self.needs_quarantine_pool(call) => Err(Refusal::UseQuarantinePool),
                    decided => decided,
                },
                Selection::Refuse(refusal) => Err(refusal),
            };
            match decided {
                Ok(lease) => return Ok(self.arrive(call, lease, record)),
                Err(refusal) => self = self.detour(call, refusal).ok_or(refusal)?,
            }
            selection = self.select(call);
        }
    }

    fn needs_quarantine_pool(&self, call: &Call) -> bool {
        let has_pool = call.snapshot().config.pools[self.pool].quarantine_pool.is_some();
        self.leg == Leg::Home && has_pool && self.tenant.routing.state() == TenantState::Quarantined
    }

    /// The other pool that takes a request which its own has refused, if there is one.
    fn detour(&self, call: &Call, refusal: Refusal) -> Option<Self> {
        let (snapshot, routing) = (call.snapshot(), &self.tenant.routing);
        let home = &snapshot.pools[self.pool];
        let is_all_dead =
            || routing.footprint().all(|worker| !home.routing.workers()[worker].in_service());
        let (pool, leg) = match refusal {
            _ if self.leg != Leg::Home => return None,
            Refusal::UseQuarantinePool => (home.config.quarantine_pool?, Leg::Quarantine),
            Refusal::NoLiveWorker if routing.state() == TenantState::Normal && is_all_dead() => {
                (home.config.fallback_pool?, Leg::Fallback)
            }
            _ => return None,
        };
        Some(Self {
            work: self.work,
            pool,
            tenant: snapshot.tenant(self.tenant.name(), self.tenant.limits, pool),
            leg,
        })
    }
}

async fn wait<'a>(
    call: &Call,
    ticket: Ticket<'a>,
    gone: Gone<'_>,
) -> Result<Result<Lease<'a>, Refusal>, Reason> {
    let mut deadline = pin!(tokio::time::sleep(ticket.deadline().since(call.server().now())));
    let waited = poll_fn(|cx| {
        if gone(cx).is_ready() {
            Poll::Ready(Err(Reason::ClientLeft))
        } else if ticket.is_granted(cx.waker()) {
            Poll::Ready(Ok(()))
        } else {
            deadline.as_mut().poll(cx).map(Ok)
        }
    });
    waited.await.map(|()| ticket.redeem())
}
