//! The way of a request or connection to a worker. Every protocol steers and retries through here.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll};

use iris_core::{
    Affinity, Detached, Failure, Lease, PoolTenant, Probe, Refusal, Selection, TenantState, Ticket,
    Time, Work,
};
use tracing::debug;

use super::reuse::Reuse;
use crate::net::BufferedStream;
use crate::proxy::context::{Context, RequestTenant, WorkerId};
use crate::proxy::reason::Reason;
use crate::state::{DialError, Endpoint, Opener, RuntimePool, Security};
use crate::telemetry::LogRateLimit;

/// Ready when the client has gone, so that it gives up its place in the queue.
pub type PollGone<'a> = &'a mut dyn FnMut(&mut task::Context<'_>) -> Poll<()>;

/// A lease on a worker, and the means to move to another.
pub struct Dispatch<'a> {
    pub ctx: &'a Context<'a>,
    pub pool: &'a RuntimePool,
    pub lease: Lease<'a>,
    target: Target<'a>,
}

/// The pool in which a worker is looked for.
struct Target<'a> {
    tenant: &'a RequestTenant,
    work: Work,
    pool: usize,
    /// The tenant's state in that pool.
    placed: Arc<PoolTenant>,
    role: PoolRole,
}

/// A request leaves its route's pool at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PoolRole {
    Home,
    Fallback,
    Quarantine,
}

impl<'a> Dispatch<'a> {
    pub async fn begin(
        ctx: &'a Context<'a>,
        tenant: &'a RequestTenant,
        pool: usize,
        work: Work,
        gone: PollGone<'_>,
    ) -> Result<Self, Reason> {
        // Others may have come while this one's body or handshake was read.
        tenant.state.check_in_flight(tenant.limits())?;

        let target = Target::new(ctx, tenant, work, pool, PoolRole::Home);
        match target.select(ctx) {
            Selection::To(lease) => Ok(target.arrive(ctx, lease)),
            selection => Box::pin(target.follow(ctx, selection, gone)).await,
        }
    }

    /// Moves on to another worker, or gives the reason that the client gets.
    pub async fn retry(
        self,
        (failure, reason): (Failure, Reason),
        gone: PollGone<'_>,
    ) -> Result<Self, Reason> {
        let now = self.now();
        let Self { ctx, lease, target, .. } = self;
        let failure = match (target.role, failure) {
            (PoolRole::Quarantine, Failure::Replayable) => Failure::Final,
            _ => failure,
        };
        debug!(id = %ctx.id, reason = reason.label(), ?failure, "the attempt failed");

        let selection = lease.retry(failure, now, &mut ctx.thread().rng.borrow_mut());
        ctx.server().ticker.tick_now();
        let selection = selection.map_err(|why| {
            debug!(id = %ctx.id, ?why, "not retrying");
            reason
        })?;
        let next = target.follow(ctx, selection, gone).await;
        next.map_err(|refusal| if reason == Reason::ConnectFailed { refusal } else { reason })
    }

    /// Sends an overdue request to a sound worker too, if its own is failing. Only the second
    /// worker's answer is used. Returns the old lease.
    pub fn hedge(&mut self) -> Option<Detached> {
        if self.target.role == PoolRole::Quarantine {
            return None;
        }
        let second = self.lease.hedge(&mut self.ctx.thread().rng.borrow_mut())?;
        debug!(id = %self.ctx.id, "overdue at a worker in trouble, so hedging");

        let abandoned = std::mem::replace(&mut self.lease, second).detach();
        self.note_attempt();
        Some(abandoned)
    }

    pub fn endpoint(&self) -> &'a Endpoint {
        &self.pool.endpoints[self.lease.worker()]
    }

    pub fn reuse(&self) -> Reuse<'a> {
        Reuse::new(self.ctx, self.pool, &self.target.tenant.state)
    }

    /// Opens a new connection to the leased worker, and draws the conclusions if that fails.
    pub async fn dial(
        &self,
        security: Security,
        opener: Opener,
    ) -> Result<BufferedStream, (Failure, Reason)> {
        debug!(id = %self.ctx.id, "connecting to the worker");
        let origin = || self.ctx.connection.origin();
        let dial = || self.pool.dial(self.lease.worker(), origin, security, opener);

        let mut dialled = dial().await;
        if matches!(dialled, Err(DialError::Exhausted(_))) {
            self.ctx.thread().free_descriptors();
            tokio::task::yield_now().await;
            dialled = dial().await;
        }
        dialled.map_err(|error| self.on_dial_error(&error))
    }

    /// The worker has begun to answer. The answer is good if its status is below 500.
    pub fn note_answer(&mut self, is_good: bool) {
        self.lease.answered(self.now(), is_good);
    }

    /// The worker has sent something.
    pub fn note_activity(&self) {
        let heard = &self.endpoint().heard_from;
        // Reading first keeps the common case from writing.
        if !heard.load(Relaxed) {
            heard.store(true, Relaxed);
        }
    }

    pub fn request_probe(&self) {
        self.pool.request_probe(self.lease.worker());
    }

    pub fn report_load(&self, utilization: Option<f32>) {
        if let Some(utilization) = utilization {
            self.pool.routing.workers()[self.lease.worker()].report_load(utilization, self.now());
        }
    }

    pub fn now(&self) -> Time {
        self.ctx.server().clock.now()
    }

    pub fn pool_position(&self) -> usize {
        self.target.pool
    }

    fn note_attempt(&self) {
        let log = &self.ctx.log;
        let number = self.lease.worker();
        log.worker.set(Some(WorkerId { pool: self.target.pool, number }));
        log.attempts.update(|attempts| attempts + 1);
        self.endpoint().attempts.fetch_add(1, Relaxed);

        let worker = || &self.pool.routing.workers()[number];
        debug!(
            id = %self.ctx.id,
            layer = worker().layer(),
            worker = worker().id(),
            attempt = log.attempts.get(),
            "chose a worker"
        );
    }

    #[cold]
    fn on_dial_error(&self, error: &DialError) -> (Failure, Reason) {
        static EXHAUSTED: LogRateLimit = LogRateLimit::new();
        debug!(id = %self.ctx.id, %error, "cannot connect");
        let failure = match error {
            DialError::Exhausted(_) => {
                if EXHAUSTED.allows() {
                    tracing::warn!(%error, "cannot connect to workers for now");
                }
                return (Failure::Unsent, Reason::RouterExhausted);
            }
            DialError::Refused => {
                let worker = self.lease.worker();
                self.ctx.server().record_probe(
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
        failure
    }
}

impl<'a> Target<'a> {
    fn new(
        ctx: &Context<'_>,
        tenant: &'a RequestTenant,
        work: Work,
        position: usize,
        role: PoolRole,
    ) -> Self {
        let pool = &ctx.snapshot().pools[position];
        let policy = tenant.limits().policy(pool.config.shard_size);
        let placed = tenant.state.place(&pool.routing, policy);
        Self { tenant, work, pool: position, placed, role }
    }

    fn select(&self, ctx: &'a Context<'a>) -> Selection<'a> {
        let pool = &ctx.snapshot().pools[self.pool];
        let reuse = Reuse::new(ctx, pool, &self.tenant.state);
        let has_connection = |worker| reuse.has_connection(worker);
        let affinity = match self.work {
            Work::Request => {
                Affinity { session: reuse.session(), has_idle_connection: Some(&has_connection) }
            }
            Work::Stream => Affinity::NONE,
        };

        let rng = &mut ctx.thread().rng.borrow_mut();
        pool.routing.select_with(&self.placed, self.work, affinity, ctx.server().clock.now(), rng)
    }

    fn arrive(self, ctx: &'a Context<'a>, lease: Lease<'a>) -> Dispatch<'a> {
        let pool = &ctx.snapshot().pools[self.pool];
        let dispatch = Dispatch { ctx, pool, lease, target: self };
        dispatch.note_attempt();
        dispatch
    }

    /// Waits in the queue, or moves to another pool, until there is a lease or a final refusal.
    async fn follow(
        mut self,
        ctx: &'a Context<'a>,
        mut selection: Selection<'a>,
        gone: PollGone<'_>,
    ) -> Result<Dispatch<'a>, Reason> {
        loop {
            let decided = match selection {
                Selection::To(lease) => Ok(lease),
                Selection::Wait(ticket) => match wait(ctx, ticket, gone).await? {
                    // The verdict came while it waited.
                    _ if self.needs_quarantine_pool(ctx) => Err(Refusal::UseQuarantinePool),
                    decided => decided,
                },
                Selection::Refuse(refusal) => Err(refusal),
            };
            match decided {
                Ok(lease) => return Ok(self.arrive(ctx, lease)),
                Err(refusal) => self = self.fail_over(ctx, refusal).ok_or(refusal)?,
            }
            selection = self.select(ctx);
        }
    }

    fn needs_quarantine_pool(&self, ctx: &Context<'_>) -> bool {
        let has_pool = ctx.config().pools[self.pool].quarantine_pool.is_some();
        self.role == PoolRole::Home && has_pool && self.placed.state() == TenantState::Quarantined
    }

    /// The other pool that takes a request which this one has refused, if there is one.
    fn fail_over(&self, ctx: &Context<'_>, refusal: Refusal) -> Option<Self> {
        let home = &ctx.snapshot().pools[self.pool];
        let state = self.placed.state();
        debug!(id = %ctx.id, pool = home.config.name, ?refusal, ?state, "the pool has no worker for it");

        let is_dead = |worker: usize| !home.routing.workers()[worker].in_service();
        let (pool, role) = match refusal {
            _ if self.role != PoolRole::Home => return None,
            Refusal::UseQuarantinePool => (home.config.quarantine_pool?, PoolRole::Quarantine),
            Refusal::NoLiveWorker
                if state == TenantState::Normal && self.placed.footprint().all(is_dead) =>
            {
                (home.config.fallback_pool?, PoolRole::Fallback)
            }
            _ => return None,
        };
        debug!(id = %ctx.id, pool = ctx.config().pools[pool].name, ?role, "moving to another pool");
        Some(Self::new(ctx, self.tenant, self.work, pool, role))
    }
}

async fn wait<'a>(
    ctx: &Context<'_>,
    ticket: Ticket<'a>,
    gone: PollGone<'_>,
) -> Result<Result<Lease<'a>, Refusal>, Reason> {
    let longest = ticket.deadline().since(ctx.server().clock.now());
    debug!(id = %ctx.id, ?longest, "waiting for a slot");
    let mut deadline = pin!(tokio::time::sleep(longest));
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
