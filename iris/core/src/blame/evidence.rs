//! What one crash or hang says about each tenant that was there.
//!
//! If a tenant's requests do the harm, it strikes where those requests are. Each ratio below compares
//! that with one innocent explanation, and the most innocent one counts. Under that explanation the
//! ratio averages 1, so a tenant gains nothing by being busy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::attempt_log::Attempt;
use crate::failure_detector::SIMULTANEOUS;
use crate::{Harm, Pool, PoolTenant, Time};

/// How far back from the harm each window reaches: requests in flight, and those just finished too.
const WINDOWS: [Duration; 2] = [SIMULTANEOUS, Duration::from_secs(1)];
pub(super) const RECENT: usize = 1;

/// A worker with thousands of streams has thousands of bystanders. Only the likeliest are kept.
const MAX_PRESENT: usize = 256;

pub(super) type PerWindow<T> = [T; WINDOWS.len()];

pub(super) struct Incident {
    pub(super) at: Time,
    pub(super) worker: usize,
    pub(super) harm: Harm,
    /// The suspects that had been pinned there as a test.
    pub(super) tried: Vec<u64>,
    pub(super) all_requests: u32,
    /// Other routers send to that worker too, and this one does not see what.
    is_shared: bool,
    pub(super) present: BTreeMap<u64, Presence>,
}

pub(super) struct Presence {
    pub(super) tenant: Arc<PoolTenant>,
    pub(super) requests: PerWindow<u32>,
    /// Its newest request there had already failed elsewhere.
    pub(super) is_retry: bool,
    /// Against "any worker could have died" alone, which is enough for suspicion.
    pub(super) hint: PerWindow<f32>,
    /// Against every innocent explanation.
    pub(super) proof: PerWindow<f32>,
}

/// One tenant's requests across the fleet.
struct Attendance {
    tenant: Arc<PoolTenant>,
    /// By live worker.
    spread: BTreeMap<usize, PerWindow<u32>>,
    /// In the last second, at any worker.
    recent: u32,
    /// When its newest request at the harmed worker began, and whether that was a retry.
    newest: (Time, bool),
}

fn windows_of(attempt: &Attempt, at: Time) -> PerWindow<u32> {
    WINDOWS.map(|window| u32::from(attempt.start <= at && attempt.end >= at - window))
}

fn add(sum: &mut PerWindow<u32>, more: PerWindow<u32>) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

impl Incident {
    /// Whether the tenant's requests may have been there, seen or not.
    pub(super) fn may_involve(&self, tenant: &PoolTenant) -> bool {
        self.present.contains_key(&tenant.id)
            || (self.is_shared && tenant.footprint().any(|worker| worker == self.worker))
    }

    /// `earlier` are the incidents in the log, which show which workers are flaky.
    pub(super) fn weigh(
        pool: &Pool,
        (at, worker, harm): (Time, usize, Harm),
        tried: Vec<u64>,
        earlier: &[Self],
    ) -> Self {
        let mut attendances = BTreeMap::new();
        let mut here = PerWindow::default();
        for attempt in pool.workers()[worker].stats.lock().attempt_log.attempts() {
            add(&mut here, windows_of(attempt, at));
            if windows_of(attempt, at)[RECENT] > 0 {
                let new = || Attendance {
                    tenant: attempt.tenant.clone(),
                    spread: BTreeMap::new(),
                    recent: 0,
                    newest: (Time::ZERO, false),
                };
                let attendance = attendances.entry(attempt.tenant.id).or_insert_with(new);
                attendance.newest = attendance.newest.max((attempt.start, attempt.is_retry));
            }
        }

        let mut live = vec![false; pool.workers().len()];
        let mut all_recent = 0;
        for (number, other) in pool.workers().iter().enumerate() {
            let stats = other.stats.lock();
            live[number] = number == worker
                || stats.detector.lost_at().map_or(other.in_service(), |lost| lost > at);
            for attempt in stats.attempt_log.attempts() {
                let windows = windows_of(attempt, at);
                all_recent += windows[RECENT];
                if let Some(attendance) = attendances.get_mut(&attempt.tenant.id) {
                    attendance.recent += windows[RECENT];
                    if live[number] {
                        add(attendance.spread.entry(number).or_default(), windows);
                    }
                }
            }
        }

        let context = IncidentContext {
            worker,
            size: pool.members().count(),
            live_count: live.iter().filter(|&&is| is).count(),
            live,
            here,
            all_recent,
        };
        let mut present: Vec<_> = (attendances.into_iter())
            .map(|(id, attendance)| {
                // In a trial, the harms that it attended may be its own work, and say nothing of the worker.
                let is_trial = tried.contains(&id);
                let tenant = attendance.tenant.clone();
                let counts =
                    |old: &&Self| !is_trial || (old.tried.is_empty() && !old.may_involve(&tenant));
                (id, context.weigh(attendance, earlier.iter().filter(counts).map(|old| old.worker)))
            })
            .collect();

        present.sort_by(|(_, a), (_, b)| b.hint[RECENT].total_cmp(&a.hint[RECENT]));
        present.truncate(MAX_PRESENT);
        Self {
            at,
            worker,
            harm,
            tried,
            all_requests: here[RECENT],
            is_shared: pool.spec.other_routers > 0,
            present: present.into_iter().collect(),
        }
    }
}

/// The fleet at the moment of a harm.
struct IncidentContext {
    worker: usize,
    live: Vec<bool>,
    live_count: usize,
    size: usize,
    /// Everyone's requests at the harmed worker.
    here: PerWindow<u32>,
    all_recent: u32,
}

impl IncidentContext {
    /// `harmed` names a worker once for each earlier harm to it.
    fn weigh(
        &self,
        attendance: Attendance,
        harmed: impl Iterator<Item = usize> + Clone,
    ) -> Presence {
        // Each earlier harm makes a worker as likely to die as half of the fleet together.
        let per_harm = self.size as f32 / 2.0;
        let hazard =
            |worker| 1.0 + per_harm * harmed.clone().filter(|&old| old == worker).count() as f32;
        let all_hazard = self.live_count as f32
            + per_harm * harmed.clone().filter(|&old| self.live[old]).count() as f32;
        let requests = attendance.spread.get(&self.worker).copied().unwrap_or_default();

        let ratios: PerWindow<(f32, f32)> = std::array::from_fn(|window| {
            let own = requests[window] as f32;
            if own == 0.0 {
                return (0.0, 0.0);
            }

            let spread = || {
                attendance.spread.iter().map(|(&worker, counts)| (worker, counts[window] as f32))
            };
            let any_worker =
                own * self.live_count as f32 / spread().map(|(_, count)| count).sum::<f32>();
            let flaky_worker =
                own * all_hazard / spread().map(|(w, count)| hazard(w) * count).sum::<f32>();
            let any_request =
                own / self.here[window] as f32 * self.all_recent as f32 / attendance.recent as f32;
            (any_worker, any_worker.min(flaky_worker).min(any_request))
        });

        Presence {
            tenant: attendance.tenant,
            requests,
            is_retry: attendance.newest.1,
            hint: ratios.map(|r| r.0),
            proof: ratios.map(|r| r.1),
        }
    }
}
