//! The work that goes on beside traffic. None of these tasks returns.

use std::sync::Arc;
use std::time::Duration;

use iris_core::{Event, Rng, TICK, TenantTable};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::{Saver, ServerState, Snapshot};
use crate::sys;

const MEMORY_SWEEP: Duration = Duration::from_secs(1);

impl ServerState {
    pub fn start_background(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        tasks.spawn(self.clone().judge());
        tasks.spawn(self.clone().keep_saved());
        tasks.spawn(self.clone().tidy());
    }

    async fn judge(self: Arc<Self>) {
        let mut rng = Rng::new();
        loop {
            let started = Instant::now();
            let snapshot = self.snapshot();
            for (position, pool) in snapshot.pools.iter().enumerate() {
                for event in pool.routing.tick(self.now(), &mut rng) {
                    self.announce_decision(pool, &event);
                    self.follow_up(&snapshot, position, &event);
                }
            }
            drop(snapshot);
            // However often traffic asks for haste, this takes at most half of a thread.
            sleep(started.elapsed()).await;
            let _ = timeout(TICK, self.tick_now.notified()).await;
        }
    }

    fn follow_up(&self, snapshot: &Snapshot, pool: usize, event: &Event) {
        if let Event::Quarantined { tenant, manual: false } | Event::Barred { tenant, .. } = event {
            self.share_verdict(&snapshot.pools[pool], tenant);
        }
        match event {
            Event::Lost { present, .. } => {
                for home in
                    snapshot.pools.iter().filter(|home| home.config.quarantine_pool == Some(pool))
                {
                    present.iter().for_each(|name| {
                        home.routing.note_harm_in_quarantine_pool(name, self.now())
                    });
                }
            }
            Event::Quarantined { .. }
            | Event::Probation { .. }
            | Event::Released { .. }
            | Event::Spared { .. } => {
                self.unsaved.notify_one();
            }
            _ => {}
        }
    }

    async fn keep_saved(self: Arc<Self>) {
        let saver = Saver::new("cannot save verdicts in state_dir; they hold until a restart");
        loop {
            self.unsaved.notified().await;
            let server = self.clone();
            if !saver.attempt(move || server.save_verdicts()).await {
                self.unsaved.notify_one();
            }
        }
    }

    /// Lets go of what clients made the router hold and no longer use.
    async fn tidy(self: Arc<Self>) {
        let mut peak = 0;
        let mut swept = Instant::now();
        loop {
            sleep(MEMORY_SWEEP).await;
            if swept.elapsed() >= TenantTable::SWEEP {
                let snapshot = self.snapshot();
                let pools: Vec<_> = snapshot.pools.iter().map(|pool| pool.routing.id()).collect();
                snapshot.tenants.forget_idle(&pools, self.now());
                swept = Instant::now();
            }
            // Trimming locks the heap, so it waits until load has fallen by a good part.
            let held = self.permits.taken() + self.snapshot().tenants.active();
            peak = held.max(peak);
            if held + peak / 4 + 64 < peak {
                sys::release_free_memory();
                peak = held;
            }
        }
    }
}
