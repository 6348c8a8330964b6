//! A router's settings.

use std::time::Duration;

use iris_core::{Mode, PoolSpec};

use super::shared::Shared;
use super::tenants::TenantRegistry;
use super::{Router, Topology, reject_zero};
use crate::Error;

/// Made by [`Router::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RouterBuilder {
    topology: Topology,
    max_wait: Option<Duration>,
    active_tenants: usize,
    routers: u32,
    growth: bool,
    automatic_quarantine: bool,
}

impl RouterBuilder {
    pub(super) fn new(topology: Topology) -> Self {
        Self {
            topology,
            max_wait: None,
            active_tenants: 200_000,
            routers: 1,
            growth: true,
            automatic_quarantine: true,
        }
    }

    /// How long to wait for a slot, give or take 50 ms. Zero never waits. By default it is 2.5 times
    /// the tenant's usual latency, and between 1 s and 10 s.
    pub fn max_wait(self, wait: Duration) -> Self {
        Self { max_wait: Some(wait), ..self }
    }

    /// How many tenants' state to keep. The default is 200,000, and an idle tenant's goes within a
    /// minute. Further tenants are served, but nothing is learnt of them and no fair share holds them
    /// back. Those with a [policy](Router::set_policy) or a case against them are always kept.
    pub fn active_tenants(self, limit: usize) -> Self {
        Self { active_tenants: limit, ..self }
    }

    /// How many routers, this one included, share the workers' capacity. The default is 1.
    pub fn routers(self, count: u32) -> Self {
        Self { routers: count, ..self }
    }

    /// Whether a healthy tenant that outgrows its shards may get the next ranks too, up to twice its
    /// shard size. It is on by default. Turn it off if a worker can serve only the tenants that a
    /// [`Sharder`](crate::Sharder) gives it.
    pub fn growth(self, is_on: bool) -> Self {
        Self { growth: is_on, ..self }
    }

    /// Whether tenants, patterns and clients that crash or hang workers are found and confined. It is on by default.
    pub fn automatic_quarantine(self, is_on: bool) -> Self {
        Self { automatic_quarantine: is_on, ..self }
    }

    /// Starts the router's thread.
    ///
    /// # Errors
    ///
    /// If `active_tenants` or `routers` is zero, or no thread can be started.
    pub fn build(self) -> Result<Router, Error> {
        reject_zero("active_tenants", self.active_tenants == 0)?;
        reject_zero("routers", self.routers == 0)?;
        let mut base = PoolSpec { other_routers: self.routers - 1, ..PoolSpec::default() };
        base.admission.wait = self.max_wait;
        if !self.growth {
            base.growth.factor = 1;
        }
        if !self.automatic_quarantine {
            base.quarantine.mode = Mode::Off;
        }
        let shared = Shared::start(&self.topology, base, TenantRegistry::new(self.active_tenants));
        shared.map(Router).map_err(|error| Error::no_thread(&error))
    }
}
