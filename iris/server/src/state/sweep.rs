//! Freeing what clients made the router hold and no longer use.

use std::sync::Arc;
use std::time::Duration;

use iris_core::TenantTable;
use tokio::time::{Instant, sleep};

use super::{Clock, ConnectionLimiter, Snapshots};
use crate::sys;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Never returns.
pub async fn sweep_memory(
    snapshots: Arc<Snapshots>,
    permits: Arc<ConnectionLimiter>,
    clock: Clock,
) {
    let mut peak = 0;

    let mut last_sweep = Instant::now();
    loop {
        sleep(SWEEP_INTERVAL).await;

        let snapshot = snapshots.current();
        if last_sweep.elapsed() >= TenantTable::SWEEP {
            let pools: Vec<_> = snapshot.pools.iter().map(|pool| pool.routing.id()).collect();
            snapshot.tenants.forget_idle(&pools, clock.now());
            last_sweep = Instant::now();
        }

        // Trimming locks the heap, so it waits until load has fallen by a good part.
        let in_use = permits.taken() + snapshot.tenants.active();
        peak = in_use.max(peak);
        if in_use + peak / 4 + 64 < peak {
            sys::release_free_memory();
            peak = in_use;
        }
    }
}
