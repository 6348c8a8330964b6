//! Quarantines and releases on their way to and from other routers.

use std::time::Duration;

use iris_config::provider::{QuarantineUpdate, QuarantineUpdateKind};
use iris_core::{Time, Verdict};

use super::{Pool, ServerState};

/// All that is shared expires. This is the longest term that an operator can give.
const OPEN_ENDED: Duration = Duration::from_secs(365 * 24 * 3600);

/// A router that is away for longer than this misses a release.
const RELEASE_KEPT: Duration = Duration::from_secs(24 * 3600);

impl ServerState {
    pub fn share_order(&self, pool: &Pool, tenant: &str, expires: Option<Time>) {
        self.share(
            pool,
            tenant,
            QuarantineUpdateKind::Manual,
            expires.unwrap_or(self.now() + OPEN_ENDED),
            0,
        );
    }

    pub fn share_release(&self, pool: &Pool, tenant: &str) {
        self.share(pool, tenant, QuarantineUpdateKind::Released, self.now() + RELEASE_KEPT, 0);
    }

    /// For a verdict that was just passed or extended.
    pub(super) fn share_verdict(&self, pool: &Pool, name: &str) {
        let Some(tenant) = pool.accused(name) else { return };
        let case = pool.routing.case(&tenant, self.now());
        if let Some(Verdict { manual: false, on_probation: false, relapses, .. }) = case.verdict
            && let Some(expires) = case.improves_at
        {
            self.share(pool, name, QuarantineUpdateKind::Found, expires, relapses);
        }
    }

    fn share(
        &self,
        pool: &Pool,
        tenant: &str,
        kind: QuarantineUpdateKind,
        expires: Time,
        relapses: u32,
    ) {
        if let Some(reader) = &*self.updates.lock() {
            let pool = pool.config.name.clone();
            let tenant = tenant.to_owned();
            let _ = reader.try_send(QuarantineUpdate {
                pool,
                tenant,
                kind,
                time: self.now(),
                expires,
                relapses,
            });
        }
    }

    /// This router's own rulings from now on, for one reader. Adopted ones are never among them.
    pub fn updates(&self) -> tokio::sync::mpsc::Receiver<QuarantineUpdate> {
        /// Rulings that may wait while one write to the API server is under way.
        const QUEUED: usize = 4096;
        let (sender, receiver) = tokio::sync::mpsc::channel(QUEUED);
        *self.updates.lock() = Some(sender);
        receiver
    }

    /// Puts a shared ruling in force. Doing so twice changes nothing. It may read the store.
    pub fn adopt(&self, update: &QuarantineUpdate) {
        let &QuarantineUpdate { tenant: ref name, kind, expires, relapses, .. } = update;
        let limits =
            (kind != QuarantineUpdateKind::Released).then(|| self.limits_of(name)).flatten();
        self.with_snapshot_locked(|snapshot| {
            let position =
                snapshot.config.find_pool(&update.pool).filter(|_| self.now() < expires)?;
            let pool = &snapshot.pools[position];
            let manual = kind == QuarantineUpdateKind::Manual;
            if kind == QuarantineUpdateKind::Released {
                return pool.accused(name).map(|tenant| _ = pool.routing.release(&tenant));
            }
            let tenant = snapshot.place(name, limits, position);
            if pool.routing.adopt(&tenant, manual, expires, relapses) {
                self.announce_adoption(pool, name, manual);
            }
            self.unsaved.notify_one();
            Some(())
        });
    }
}
