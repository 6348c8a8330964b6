//! One tenant's own settings.

use std::time::Duration;

use iris_core::{Rate, TenantLimits};

use super::reject_zero;
use crate::Error;

/// One tenant's settings, for [`Router::set_policy`](crate::Router::set_policy). By default a tenant
/// has the topology's shard size, a weight of 1, and no limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct TenantPolicy {
    shard_size: Option<usize>,
    weight: Option<u32>,
    max_in_flight: Option<u32>,
    rate_limit: Option<Rate>,
}

impl TenantPolicy {
    /// How many workers of each layer it gets.
    pub fn shard_size(self, workers: usize) -> Self {
        Self { shard_size: Some(workers), ..self }
    }

    /// Its share of a worker, against other tenants that wait for the same one.
    pub fn weight(self, weight: u32) -> Self {
        Self { weight: Some(weight), ..self }
    }

    /// How many leases it may hold or wait for at once.
    pub fn max_in_flight(self, leases: u32) -> Self {
        Self { max_in_flight: Some(leases), ..self }
    }

    /// How many times it may be routed in each `period`. All of them may come at once.
    pub fn rate_limit(self, requests: u32, period: Duration) -> Self {
        Self { rate_limit: Some(Rate { requests, period }), ..self }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        reject_zero("shard_size", self.shard_size == Some(0))?;
        reject_zero("weight", self.weight == Some(0))?;
        reject_zero("max_in_flight", self.max_in_flight == Some(0))?;
        let is_void = |rate: Rate| rate.requests == 0 || rate.period.is_zero();
        reject_zero("the count or the period of rate_limit", self.rate_limit.is_some_and(is_void))
    }

    pub(super) fn limits(&self) -> TenantLimits {
        TenantLimits {
            shard_size: self.shard_size,
            weight: self.weight.unwrap_or(TenantLimits::DEFAULT.weight),
            max_in_flight: self.max_in_flight,
            rate_limit: self.rate_limit,
            ..TenantLimits::DEFAULT
        }
    }
}
