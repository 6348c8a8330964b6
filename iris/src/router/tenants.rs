//! Tenants' names and policies.

use std::borrow::Cow;
use std::sync::Arc;

use dashmap::DashMap;
use iris_core::{Tenant, TenantLimits, TenantTable};

use super::{Refusal, TenantPolicy, lower_case};

/// That of a host name.
const MAX_NAME: usize = 253;

/// In lower case, and of bounded length.
pub(super) struct TenantName<'a>(Cow<'a, str>);

impl<'a> TenantName<'a> {
    pub(super) fn parse(tenant: &'a str) -> Result<Self, Refusal> {
        match tenant.len() {
            1..=MAX_NAME => Ok(Self(lower_case(tenant))),
            _ => Err(Refusal::InvalidTenant),
        }
    }
}

pub(super) struct TenantRegistry {
    pub(super) table: TenantTable,
    limits: DashMap<Box<str>, TenantLimits, foldhash::fast::RandomState>,
    /// Of the table, for tenants without a policy.
    capacity: usize,
}

impl TenantRegistry {
    pub(super) fn new(capacity: usize) -> Self {
        Self { table: TenantTable::default(), limits: DashMap::default(), capacity }
    }

    pub(super) fn set_policy(&self, TenantName(name): TenantName<'_>, policy: TenantPolicy) {
        match policy == TenantPolicy::default() {
            true => drop(self.limits.remove(&*name)),
            false => drop(self.limits.insert(name.into(), policy.limits())),
        }
    }

    pub(super) fn find(&self, TenantName(name): &TenantName<'_>) -> (Arc<Tenant>, TenantLimits) {
        let own = self.limits.get(&**name).map(|limits| *limits);
        let tenant = self.table.get_or_insert(name, own.is_some(), self.capacity);
        (tenant, own.unwrap_or(TenantLimits::DEFAULT))
    }
}
