//! Why there is no lease.

use std::fmt;

/// Why a tenant got no [`Lease`](crate::Lease).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// Its name is empty, or longer than 253 bytes.
    InvalidTenant,
    /// None of the workers that it may use is in service, or this request has tried them all.
    NoLiveWorker,
    /// Other tenants have filled its workers.
    NoRoom,
    /// It holds its fair share of its workers already.
    OverShare,
    /// It is over its [rate limit](crate::TenantPolicy::rate_limit).
    RateLimit,
    /// It is at its [`max_in_flight`](crate::TenantPolicy::max_in_flight).
    InFlightLimit,
    /// It sends much, and most of that [fails](crate::Outcome::Failed).
    Throttled,
    /// The work's pattern or client is in quarantine. Or its tenant is, which then gets no retries,
    /// and nothing for a time if it does harm there.
    Quarantined,
    /// The request has had all its attempts or may be deadly, or the tenant has spent its budget for retries.
    OutOfRetries,
}

impl Refusal {
    /// Whether the tenant is over its own limits or share, as opposed to the pool falling short. In
    /// HTTP, that is 429 as opposed to 503.
    pub fn is_over_limit(self) -> bool {
        use Refusal::*;
        matches!(self, OverShare | RateLimit | InFlightLimit | Throttled | Quarantined)
    }

    pub(super) fn of(refusal: iris_core::Refusal) -> Self {
        use iris_core::Refusal::*;
        match refusal {
            NoLiveWorker => Self::NoLiveWorker,
            NoRoom => Self::NoRoom,
            OverShare => Self::OverShare,
            RateLimit => Self::RateLimit,
            InFlightLimit => Self::InFlightLimit,
            Throttled => Self::Throttled,
            Barred | UseQuarantinePool => Self::Quarantined,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InvalidTenant => "a tenant's name must have 1 to 253 bytes",
            Self::NoLiveWorker => "the tenant has no worker in service",
            Self::NoRoom => "the tenant's workers are full",
            Self::OverShare => "the tenant is over its fair share",
            Self::RateLimit => "the tenant is over its rate limit",
            Self::InFlightLimit => "the tenant has too much in flight",
            Self::Throttled => "the tenant is throttled, since most of its work fails",
            Self::Quarantined => "the tenant, pattern or client is in quarantine",
            Self::OutOfRetries => "no more retries are allowed",
        })
    }
}

impl std::error::Error for Refusal {}
