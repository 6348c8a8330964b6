//! Who holds the slots of a tenant's workers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Client, Pattern, Pool, PoolTenant, Time};

/// One tenant's open requests of one pattern.
#[derive(Clone, Debug, PartialEq)]
pub struct SlotHolder {
    pub tenant: Arc<str>,
    pub pattern: Pattern,
    /// If they all come from one.
    pub client: Option<Client>,
    pub slots: u32,
    /// When the oldest was sent.
    pub since: Time,
}

impl Pool {
    /// Those with the most slots come first.
    pub fn slot_holders(&self, tenant: &PoolTenant) -> Vec<SlotHolder> {
        let mut holders = BTreeMap::new();
        for worker in tenant.footprint() {
            let stats = self.workers()[worker].stats.lock();
            for attempt in stats.attempt_log.open_attempts().filter(|attempt| !attempt.is_stream) {
                let key = (attempt.tenant.id, attempt.label.pattern.hash());
                let holder = holders.entry(key).or_insert_with(|| SlotHolder {
                    tenant: attempt.tenant.name().clone(),
                    pattern: attempt.label.pattern,
                    client: attempt.label.client,
                    slots: 0,
                    since: attempt.start,
                });
                holder.client =
                    holder.client.filter(|&client| Some(client) == attempt.label.client);
                holder.slots += 1;
                holder.since = holder.since.min(attempt.start);
            }
        }

        let mut holders: Vec<_> = holders.into_values().collect();
        holders.sort_by_key(|holder| (Reverse(holder.slots), holder.since));
        holders
    }
}
