//! Keeping quarantines and drains across restarts, and sharing quarantines with other routers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use iris_config::provider::{QuarantineUpdate, QuarantineUpdateKind};
use iris_config::time::{parse_timestamp, timestamp};
use iris_core::{Time, Verdict};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::{Catalog, Clock, RuntimePool, Saver, Snapshots, events};
use crate::store::StateDir;
use crate::store::verdicts::{self as stored, Saved};
use crate::telemetry::Telemetry;

/// All that is shared expires. This is the longest duration that an operator can give.
const OPEN_ENDED: Duration = Duration::from_secs(365 * 24 * 3600);
/// A router that is away for longer than this misses a release.
const RELEASE_KEPT: Duration = Duration::from_secs(24 * 3600);

pub struct Quarantines {
    clock: Clock,
    snapshots: Arc<Snapshots>,
    catalog: Arc<Catalog>,
    telemetry: Arc<Telemetry>,
    state_dir: Arc<StateDir>,
    /// Whether this process is the one that saves verdicts. Held while it does.
    owns_file: Mutex<bool>,
    unsaved: Notify,
    /// Leads to the other routers, if quarantines are shared.
    outgoing: Mutex<Option<mpsc::Sender<QuarantineUpdate>>>,
}

impl Quarantines {
    pub(super) fn new(
        clock: Clock,
        snapshots: Arc<Snapshots>,
        catalog: Arc<Catalog>,
        telemetry: Arc<Telemetry>,
        state_dir: Arc<StateDir>,
    ) -> Self {
        Self {
            clock,
            snapshots,
            catalog,
            telemetry,
            state_dir,
            owns_file: Mutex::new(true),
            unsaved: Notify::new(),
            outgoing: Mutex::default(),
        }
    }

    pub fn restore(&self) -> io::Result<()> {
        let Saved { verdicts, drained } = self.state_dir.load_verdicts()?;
        for saved in &verdicts {
            let &stored::Verdict { manual, on_probation, relapses, .. } = saved;
            let expires = saved.expires.as_deref().and_then(parse_timestamp);
            let verdict = Verdict { manual, on_probation, expires, relapses };
            let limits = self.catalog.limits_of(&saved.tenant);
            self.snapshots.with_locked(|snapshot| {
                let position = snapshot.config.find_pool(&saved.pool)?;
                let pool = &snapshot.pools[position];
                let tenant = snapshot.place(&saved.tenant, limits, position);
                pool.routing.restore(
                    &tenant,
                    &verdict,
                    pool.read_evidence(&saved.evidence),
                    self.clock.now(),
                );
                Some(())
            });
        }

        self.snapshots.restore_drains(drained);
        Ok(())
    }

    /// While it does not, another process may.
    pub fn set_owns_file(&self, owns_file: bool) {
        *self.owns_file.lock() = owns_file;
    }

    /// Blocks until the file is on disk.
    pub fn save(&self) -> io::Result<()> {
        // Locked first, so that no older picture can be written after a newer one.
        let owns_file = self.owns_file.lock();
        if !*owns_file {
            return Err(io::Error::other("another process is taking over"));
        }

        let mut saved = Saved::default();
        // The evidence may name workers of any snapshot but a later one.
        self.snapshots.with_locked(|snapshot| {
            for pool in &snapshot.pools {
                saved.drained.extend(pool.drained());
                saved.verdicts.extend(pool.routing.accused().iter().filter_map(|tenant| {
                    let case = pool.routing.case(tenant, self.clock.now());
                    let Verdict { manual, on_probation, expires, relapses } = case.verdict?;
                    Some(stored::Verdict {
                        pool: pool.config.name.clone(),
                        tenant: tenant.name().to_string(),
                        manual,
                        on_probation,
                        expires: expires.map(timestamp),
                        relapses,
                        evidence: pool.describe_evidence(&case.evidence),
                    })
                }));
            }
        });
        self.state_dir.save_verdicts(&saved)
    }

    /// Has the file written soon, by [`Self::keep_saved`].
    pub(super) fn mark_unsaved(&self) {
        self.unsaved.notify_one();
    }

    /// Never returns.
    pub async fn keep_saved(self: Arc<Self>) {
        let saver = Saver::new("cannot save verdicts in state_dir; they hold until a restart");
        loop {
            self.unsaved.notified().await;
            let quarantines = self.clone();
            if !saver.attempt(move || quarantines.save()).await {
                self.mark_unsaved();
            }
        }
    }

    pub fn share_manual(&self, pool: &RuntimePool, tenant: &str, expires: Option<Time>) {
        self.share(
            pool,
            tenant,
            QuarantineUpdateKind::Manual,
            expires.unwrap_or(self.clock.now() + OPEN_ENDED),
            0,
        );
    }

    pub fn share_release(&self, pool: &RuntimePool, tenant: &str) {
        self.share(
            pool,
            tenant,
            QuarantineUpdateKind::Released,
            self.clock.now() + RELEASE_KEPT,
            0,
        );
    }

    /// For a verdict that was just passed or extended.
    pub(super) fn share_verdict(&self, pool: &RuntimePool, name: &str) {
        let Some(tenant) = pool.accused(name) else { return };
        let case = pool.routing.case(&tenant, self.clock.now());
        if let Some(Verdict { manual: false, on_probation: false, relapses, .. }) = case.verdict
            && let Some(expires) = case.improves_at
        {
            self.share(pool, name, QuarantineUpdateKind::Found, expires, relapses);
        }
    }

    fn share(
        &self,
        pool: &RuntimePool,
        tenant: &str,
        kind: QuarantineUpdateKind,
        expires: Time,
        relapses: u32,
    ) {
        if let Some(reader) = &*self.outgoing.lock() {
            let pool = pool.config.name.clone();
            let tenant = tenant.to_owned();
            let _ = reader.try_send(QuarantineUpdate {
                pool,
                tenant,
                kind,
                time: self.clock.now(),
                expires,
                relapses,
            });
        }
    }

    /// This router's own updates from now on, for one reader. Adopted ones are never among them.
    pub fn subscribe(&self) -> mpsc::Receiver<QuarantineUpdate> {
        /// Updates that may wait while one write to the API server is under way.
        const QUEUED: usize = 4096;
        let (sender, receiver) = mpsc::channel(QUEUED);
        *self.outgoing.lock() = Some(sender);
        receiver
    }

    /// Puts a shared update in force. Doing so twice changes nothing. It may read the store.
    pub fn adopt(&self, update: &QuarantineUpdate) {
        let &QuarantineUpdate { tenant: ref name, kind, expires, relapses, .. } = update;
        let limits = (kind != QuarantineUpdateKind::Released)
            .then(|| self.catalog.limits_of(name))
            .flatten();
        self.snapshots.with_locked(|snapshot| {
            let position =
                snapshot.config.find_pool(&update.pool).filter(|_| self.clock.now() < expires)?;
            let pool = &snapshot.pools[position];
            let manual = kind == QuarantineUpdateKind::Manual;
            if kind == QuarantineUpdateKind::Released {
                return pool.accused(name).map(|tenant| _ = pool.routing.release(&tenant));
            }
            let tenant = snapshot.place(name, limits, position);
            if pool.routing.adopt(&tenant, manual, expires, relapses) {
                events::emit_adoption(&self.telemetry, pool, name, manual);
            }
            self.mark_unsaved();
            Some(())
        });
    }
}
