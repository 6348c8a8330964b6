//! `GET /v1/load`: who waits for slots, and who takes them.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::state::ServerState;

const LISTED: usize = 20;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    /// Requests that wait for a slot.
    pub queued: u32,
    /// Up to 20, with the longest first.
    pub queues: Vec<TenantQueue>,
    /// Up to 20, with the one that held the most slots first.
    pub costliest: Vec<PatternCost>,
    /// The disk that is set aside for slow clients' bodies.
    pub spool_bytes: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct TenantQueue {
    pub pool: String,
    pub tenant: String,
    pub queued: u32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct PatternCost {
    pub pool: String,
    pub tenant: String,
    pub pattern: String,
    /// The mean number that its requests held over the last 10 s.
    pub slots: f32,
    /// How long each has held its slot, on average.
    pub mean_seconds: f32,
}

pub fn show_load(server: &ServerState) -> Load {
    let mut load = Load { spool_bytes: server.spool.reserved(), ..Load::default() };
    for pool in &server.snapshots.current().pools {
        let name = || pool.config.name.clone();
        for (tenant, queued) in pool.routing.queues() {
            load.queued += queued;
            load.queues.push(TenantQueue { pool: name(), tenant: tenant.to_string(), queued });
        }
        let costs = pool.routing.costliest_patterns(server.clock.now(), LISTED);
        load.costliest.extend(costs.into_iter().map(|cost| PatternCost {
            pool: name(),
            tenant: cost.tenant.to_string(),
            pattern: cost.pattern.as_str().to_owned(),
            slots: cost.slots,
            mean_seconds: cost.mean.as_secs_f32(),
        }));
    }

    load.queues.sort_by_key(|queue| Reverse(queue.queued));
    load.queues.truncate(LISTED);
    load.costliest.sort_by(|a, b| b.slots.total_cmp(&a.slots));
    load.costliest.truncate(LISTED);
    load
}
