//! The odds of a layout, from counting alone. Nothing here uses the router's placement, so that
//! each can be tested against the other.

mod baselines;
mod big;
mod cover;
mod layered;
mod layout;
mod probability;

pub(crate) use cover::Cover;
pub use layout::Layout;
pub(crate) use layout::{MAX_FOOTPRINT, MAX_LAYERS, MAX_SHARD_SIZE, MAX_WORKERS};
pub(crate) use probability::Number;
pub use probability::Probability;

use crate::error::{Error, within};

/// The bounds on rounding are worked out for this many.
pub(crate) const MAX_BAD_TENANTS: u32 = 1_000_000;

/// The most that the router allows.
const MAX_ATTEMPTS: u32 = 8;

/// A way to give tenants the workers of a [`Layout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// Every tenant uses every worker.
    Unsharded,
    /// The workers, largest layer first, are cut into fixed groups the size of a footprint, the
    /// remainder joining the last. Each tenant draws one group.
    Partitions,
    /// Each tenant draws one shard the size of a footprint from all workers, ignoring layers.
    Flat,
    /// Each tenant draws a shard in every layer, as the router does.
    Layered,
}

/// What bad tenants cost one other tenant.
///
/// Every tenant draws its workers uniformly and independently. A bad tenant takes down every
/// worker that it has, and they stay down; the other workers never fail and never fill up.
/// Quarantine, admission and retry budgets are left out.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Odds {
    /// At least one of the tenant's workers is down.
    pub any_overlap: Probability,
    /// A request fails with neither steering nor retries: it goes to one of the tenant's workers
    /// at random.
    pub request_fails: Probability,
    /// A request fails with retries but no steering: each attempt goes to a random worker of the
    /// tenant's that it has not tried.
    pub request_fails_with_retries: Probability,
    /// All of the tenant's workers are down. With steering, which avoids workers that are known to
    /// be down, this is also the chance that a request fails, with retries or without.
    pub total_loss: Probability,
    /// With no bad tenant, the loss of the largest layer takes over half of the tenant's workers.
    pub most_lost_with_layer: Probability,
}

impl Layout {
    /// The odds under `scheme`, for requests that may try `attempts` workers.
    ///
    /// # Errors
    /// If there are over a million bad tenants, or `attempts` is not from 1 to 8.
    pub fn odds(&self, scheme: Scheme, bad_tenants: u32, attempts: u32) -> Result<Odds, Error> {
        within("the number of bad tenants", bad_tenants, 0..=MAX_BAD_TENANTS)?;
        within("the number of attempts", attempts, 1..=MAX_ATTEMPTS)?;
        Ok(match scheme {
            Scheme::Unsharded => baselines::unsharded(self, bad_tenants),
            Scheme::Partitions => baselines::partitions(self, bad_tenants),
            Scheme::Flat => baselines::flat(self, bad_tenants, attempts),
            Scheme::Layered => {
                self.layered_odds(&self.overlap(bad_tenants)?, bad_tenants, attempts)
            }
        })
    }

    /// Under [`Scheme::Layered`], the chance that exactly 0, 1, 2 and so on of a tenant's workers
    /// belong to a bad tenant too, up to its whole footprint.
    ///
    /// # Errors
    /// If there are over a million bad tenants.
    pub fn overlap(&self, bad_tenants: u32) -> Result<Vec<Probability>, Error> {
        within("the number of bad tenants", bad_tenants, 0..=MAX_BAD_TENANTS)?;
        Ok(self.layered_overlap(bad_tenants))
    }
}
