//! Keeping a request that may be deadly off its tenant's last worker, before anything is proven.
//!
//! With two workers in a footprint, one request and its retry would kill both, and every tenant that
//! shares the pair would be out until they are back.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::Blame;
use super::evidence::{Incident, Presence};
use super::witness::LOST;
use crate::lease::RequestState;
use crate::{Harm, Pool, Time};

/// Long enough for most workers to come back.
const KEPT_FOR: Duration = Duration::from_secs(10);

/// With more such patterns in one crash, most of them are bystanders.
const MAX_PER_CRASH: usize = 2;

/// With less traffic than this, most patterns have not been served lately, and few would be hurt.
const MIN_SERVED: u32 = 100;

/// The patterns that were lost in a recent crash, and that no worker has been seen to serve.
#[derive(Default)]
pub(crate) struct Precautions {
    /// Saves the lock while there are none.
    in_use: AtomicBool,
    /// Their hashes, each with the time at which that ends.
    patterns: Mutex<Vec<(u64, Time)>>,
}

impl Precautions {
    pub(super) fn take(&self, pool: &Pool, incident: &Incident, now: Time) {
        let is_crash =
            incident.finding.is_confirmed && incident.finding.symptom.harm() == Harm::Crash;
        let is_unserved = |one: &&Presence| {
            one.key.tenant.is_none()
                && !one.is_template()
                && one.requests[LOST] > 0
                && one.served == 0
        };
        let unserved =
            incident.present.iter().filter(is_unserved).filter(|one| one.key.pattern.is_some());
        if !is_crash || incident.all_served < MIN_SERVED || unserved.clone().count() > MAX_PER_CRASH
        {
            return;
        }

        let patterns = &mut *self.patterns.lock();
        let restrainable = unserved.filter(|one| !Blame::is_immune(pool, &incident.accused(one)));
        patterns.extend(restrainable.filter_map(|one| Some((one.key.pattern?, now + KEPT_FOR))));
        self.in_use.store(!patterns.is_empty(), Relaxed);
    }

    pub(super) fn forget_old(&self, now: Time) {
        if self.in_use.load(Relaxed) {
            let patterns = &mut *self.patterns.lock();
            patterns.retain(|&(_, until)| now < until);
            self.in_use.store(!patterns.is_empty(), Relaxed);
        }
    }
}

impl Pool {
    /// Whether such a request has only one of its tenant's several workers left to go to.
    #[inline]
    pub(crate) fn endangers_last_worker(&self, request: &RequestState) -> bool {
        self.precautions.in_use.load(Relaxed) && self.look_up_precautions(request)
    }

    #[cold]
    fn look_up_precautions(&self, request: &RequestState) -> bool {
        let tenant = &request.tenant;
        let is_left = |&(position, worker): &(usize, usize)| {
            self.workers()[worker].in_service() && !request.tried.positions().contains(&position)
        };
        tenant.policy.quarantine
            && request.trial.is_none()
            && self
                .precautions
                .patterns
                .lock()
                .iter()
                .any(|&(hash, _)| hash == request.source.pattern)
            && tenant.footprint().len() > 1
            && tenant.footprint().enumerate().filter(is_left).count() == 1
    }
}
