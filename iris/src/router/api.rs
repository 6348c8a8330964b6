//! Asking for leases, and giving commands.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use iris_core::{Affinity, Rng, Work};

use super::shared::Shared;
use super::tenants::TenantName;
use super::{
    Lease, Probe, Quarantine, Refusal, Request, RouterBuilder, TenantPolicy, Topology, Worker,
    lower_case,
};
use crate::Error;

/// Chooses a worker for each piece of a tenant's work, as the proxy does: within the tenant's
/// footprint, by load and health, with fair queueing, retry budgets, blame and quarantine.
///
/// It does no I/O. You carry the work to the [`Lease`]'s worker, and say how that went. It has one
/// thread of its own, which ends when the last clone and the last lease have gone. Clones share
/// everything. ASCII letters in a tenant's name are taken in lower case.
///
/// ```
/// use iris::{Outcome, Router, Topology};
///
/// let topology = Topology::builder("a secret")
///     .layer("host-a", ["a1", "a2", "a3", "a4"])
///     .layer("host-b", ["b1", "b2", "b3", "b4"])
///     .worker_capacity(16)
///     .build()?;
/// let router = Router::builder(topology).build()?;
///
/// let first = router.blocking_route("acme")?;
/// let lost = first.worker().clone();
/// let second = first.blocking_retry(Outcome::Refused)?;
/// assert_ne!(second.worker().layer(), lost.layer());
/// second.finish(Outcome::Succeeded);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Router(pub(super) Arc<Shared>);

/// How far a tenant is trusted not to crash or hang workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TenantState {
    /// It may use its whole footprint.
    Normal,
    /// It was present when workers were lost, and is kept to a few of its own as a test.
    Suspect,
    /// It is confined to one of its workers.
    Quarantined,
    /// It has its footprint back, and little evidence would return it to quarantine.
    Probation,
}

impl Router {
    /// Every worker is in service from the start.
    pub fn builder(topology: Topology) -> RouterBuilder {
        RouterBuilder::new(topology)
    }

    /// Takes a slot on one of the tenant's workers, waiting in the fair queue if they are full.
    ///
    /// It works under any executor. Dropping the future leaves the queue.
    ///
    /// # Errors
    ///
    /// If the tenant is refused, or no slot comes free within [`max_wait`](RouterBuilder::max_wait).
    pub async fn route(&self, tenant: &str) -> Result<Lease, Refusal> {
        self.route_request(Request::new(tenant)).await
    }

    /// [`route`](Self::route) for work whose operation or client is known.
    ///
    /// # Errors
    ///
    /// As for [`route`](Self::route), and if its pattern or client is in quarantine.
    pub async fn route_request(&self, request: Request<'_>) -> Result<Lease, Refusal> {
        let Request { tenant, label } = request;
        let shared = &self.0;
        let snapshot = self.0.snapshot();
        let (tenant, limits) = shared.tenants.find(&TenantName::parse(tenant)?);
        let now = shared.now();
        tenant.admit(&limits, now).map_err(Refusal::of)?;

        let tenant = tenant.place(&snapshot.pool, limits.policy(snapshot.shard_size));
        let selection = snapshot.pool.select_with(
            &tenant,
            Work::Request,
            &label,
            Affinity::NONE,
            now,
            &mut Rng::new(),
        );
        Lease::follow(shared, &snapshot, selection, &label).await
    }

    /// [`route`](Self::route) for a thread that may block.
    ///
    /// # Errors
    ///
    /// As for [`route`](Self::route).
    pub fn blocking_route(&self, tenant: &str) -> Result<Lease, Refusal> {
        pollster::block_on(self.route(tenant))
    }

    /// [`route_request`](Self::route_request) for a thread that may block.
    ///
    /// # Errors
    ///
    /// As for [`route_request`](Self::route_request).
    pub fn blocking_route_request(&self, request: Request<'_>) -> Result<Lease, Refusal> {
        pollster::block_on(self.route_request(request))
    }

    /// Workers that stay keep their slots and health, and tenants their state. Work that has
    /// been routed already keeps the old topology, also while it waits or is retried.
    pub fn set_topology(&self, topology: Topology) {
        self.0.publish_snapshot(&topology);
    }

    /// Replaces a tenant's settings, which are kept until they are set to the default again.
    ///
    /// # Errors
    ///
    /// If the name is invalid, or a number is zero.
    pub fn set_policy(&self, tenant: &str, policy: TenantPolicy) -> Result<(), Error> {
        policy.check()?;
        self.0.tenants.set_policy(checked_name(tenant)?, policy);
        Ok(())
    }

    /// Takes in a health check's result. A worker that is not in the topology is ignored.
    ///
    /// Probes are optional: a worker that a lease [finds dead](crate::Outcome::Refused) is taken
    /// out, and tried again a second later. If a probe is reported meanwhile, only probes bring it
    /// back.
    pub fn report(&self, worker: &Worker, probe: Probe) {
        let snapshot = self.0.snapshot();
        if let Some(number) = snapshot.number(worker) {
            snapshot.record_probe(number, probe, self.0.now());
        }
        if probe == Probe::Refused {
            self.0.tick_now();
        }
    }

    /// A drained worker keeps its place in shards and gets nothing new, and nobody is blamed when it
    /// stops. A worker that is not in the topology is ignored.
    pub fn set_drained(&self, worker: &Worker, is_drained: bool) {
        let snapshot = self.0.snapshot();
        if let Some(number) = snapshot.number(worker) {
            snapshot.pool.workers()[number].set_drained(is_drained);
        }
    }

    /// Whether the worker is in the topology, healthy, not drained, and not failing its work.
    pub fn is_in_service(&self, worker: &Worker) -> bool {
        let snapshot = self.0.snapshot();
        let worker = snapshot.number(worker).map(|number| &snapshot.pool.workers()[number]);
        worker.is_some_and(|worker| worker.in_service() && !worker.is_failing())
    }

    /// The tenants whose state is not normal, sorted by name.
    pub fn accused(&self) -> Vec<(String, TenantState)> {
        let accused = self.0.snapshot().pool.accused().into_iter();
        let mut accused: Vec<_> = accused
            .map(|tenant| (tenant.name().to_string(), TenantState::of(&tenant)))
            .filter(|(_, state)| *state != TenantState::Normal)
            .collect();
        accused.sort_by(|a, b| a.0.cmp(&b.0));
        accused
    }

    /// A tenant that was never seen is normal.
    pub fn state(&self, tenant: &str) -> TenantState {
        find_accused(&self.0.snapshot().pool, tenant)
            .map_or(TenantState::Normal, |found| TenantState::of(&found))
    }

    /// Confines a tenant to one of its workers for `span`, or else until it is released.
    ///
    /// # Errors
    ///
    /// If the name is invalid.
    pub fn quarantine(&self, tenant: &str, span: Option<Duration>) -> Result<(), Error> {
        let name = checked_name(tenant)?;
        let shared = &self.0;
        shared.with_snapshot_locked(|snapshot| {
            let (tenant, limits) = shared.tenants.find(&name);
            let tenant = tenant.place(&snapshot.pool, limits.policy(snapshot.shard_size));
            snapshot.pool.quarantine(&tenant, span.map(|span| shared.now() + span));
        });
        Ok(())
    }

    /// Ends a tenant's quarantine, probation or suspicion, and those of its patterns and clients.
    /// Returns whether there was a case against any.
    pub fn release(&self, tenant: &str) -> bool {
        self.0.with_snapshot_locked(|snapshot| {
            !snapshot.pool.release_tenant(&lower_case(tenant)).is_empty()
        })
    }

    /// The tenants, patterns and clients that are in quarantine or on probation.
    pub fn quarantines(&self) -> Vec<Quarantine> {
        let convicted = self.0.snapshot().pool.convicted().into_iter();
        let enforced = convicted.filter(|&(_, state)| state != iris_core::TenantState::Suspect);
        let describe = |(subject, state)| Quarantine {
            subject,
            is_on_probation: state == iris_core::TenantState::Probation,
        };
        enforced.map(describe).collect()
    }

    /// Ends one verdict. Returns whether it still stood.
    pub fn release_quarantine(&self, quarantine: &Quarantine) -> bool {
        self.0.with_snapshot_locked(|snapshot| snapshot.pool.release(quarantine.subject.clone()))
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").finish_non_exhaustive()
    }
}

impl TenantState {
    fn of(tenant: &iris_core::PoolTenant) -> Self {
        match tenant.state() {
            iris_core::TenantState::Normal => Self::Normal,
            iris_core::TenantState::Suspect => Self::Suspect,
            iris_core::TenantState::Quarantined => Self::Quarantined,
            iris_core::TenantState::Probation => Self::Probation,
        }
    }
}

fn checked_name(tenant: &str) -> Result<TenantName<'_>, Error> {
    let invalid =
        |_| Error::new(format!("{tenant:?} cannot be a tenant's name"), "use 1 to 253 bytes");
    TenantName::parse(tenant).map_err(invalid)
}

fn find_accused(pool: &iris_core::Pool, tenant: &str) -> Option<Arc<iris_core::PoolTenant>> {
    let name = lower_case(tenant);
    pool.accused().into_iter().find(|accused| **accused.name() == *name)
}
