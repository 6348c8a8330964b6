//! The recent harms that nobody has been blamed for, and each tenant's score over them.

use std::time::Duration;

use super::evidence::{Incident, PerWindow, Presence, RECENT};
use super::{Evidence, Exhibit};
use crate::{PoolTenant, Time};

const MAX_INCIDENTS: usize = 64;
const MEMORY: Duration = Duration::from_secs(600);

/// The score for a verdict in a pool with no other trouble: odds of about 60,000 to 1.
const VERDICT: f32 = 11.0;

/// Every further unexplained harm is one more chance for a coincidence, so the bar rises with the
/// logarithm of their number.
const PER_LOG_UNEXPLAINED: f32 = 2.0;
const UNEXPLAINED_HALF_LIFE: Duration = Duration::from_secs(600);

/// How far ahead of every other tenant the culprit must be, on the harms that it attended.
const LEAD: f32 = 3.0;

/// After a bad deploy, any tenant's request may kill a worker at each attempt. So a verdict takes
/// this many harms by separate requests.
const SEPARATE_HARMS: usize = 3;

#[derive(Default)]
pub(super) struct IncidentLog {
    /// Oldest first.
    pub(super) incidents: Vec<Incident>,
    /// Unexplained harms, also those that have left the log.
    unexplained: f32,
    faded_at: Time,
}

/// Even a culprit explains only some harms, so half of each ratio is that of chance. An absence
/// thus halves the odds and does not acquit.
fn gain(ratio: f32) -> f32 {
    (0.5 + 0.5 * ratio).ln()
}

impl IncidentLog {
    pub(super) fn add(&mut self, incident: Incident) {
        if self.incidents.len() == MAX_INCIDENTS {
            self.incidents.remove(0);
        }
        self.incidents.push(incident);
        self.unexplained += 1.0;
    }

    pub(super) fn forget_old(&mut self, now: Time) {
        if now.since(self.faded_at) >= Duration::from_secs(1) {
            self.unexplained *=
                0.5f32.powf(now.since(self.faded_at).div_duration_f32(UNEXPLAINED_HALF_LIFE));
            self.faded_at = now;
            self.incidents.retain(|incident| now.since(incident.at) < MEMORY);
        }
    }

    /// Removes the harms that a tenant attended, which clears the bystanders.
    pub(super) fn explain(&mut self, id: u64) {
        self.unexplained = (self.unexplained - self.attended(id).count() as f32).max(0.0);
        self.incidents.retain(|incident| !incident.present.contains_key(&id));
    }

    pub(super) fn attended(&self, id: u64) -> impl Iterator<Item = &Incident> + Clone {
        self.incidents.iter().filter(move |incident| incident.present.contains_key(&id))
    }

    pub(super) fn suspicion(&self, tenant: &PoolTenant) -> f32 {
        self.score(tenant, |presence| presence.hint).0
    }

    /// Whether the score is at least `needed`, and no other tenant explains the same harms.
    pub(super) fn convicts(&self, tenant: &PoolTenant, needed: f32) -> bool {
        let (score, window) = self.score(tenant, |presence| presence.proof);
        let attended = self.attended(tenant.id);
        let total = |id: &u64, window: usize| {
            let ratio =
                |incident: &Incident| incident.present.get(id).map_or(0.0, |p| p.proof[window]);
            attended.clone().map(|incident| gain(ratio(incident))).sum::<f32>()
        };

        score >= needed && {
            let own = total(&tenant.id, window);
            let mut others = attended.clone().flat_map(|incident| incident.present.keys());
            others.all(|id| *id == tenant.id || total(id, 0).max(total(id, RECENT)) + LEAD <= own)
        }
    }

    /// Whether enough separate requests of the tenant were at harms.
    pub(super) fn has_separate_harms(&self, tenant: &PoolTenant) -> bool {
        let separate = self.attended(tenant.id).filter(|i| !i.present[&tenant.id].is_retry);
        separate.count() >= SEPARATE_HARMS
    }

    pub(super) fn needed(&self, tenant: &PoolTenant) -> f32 {
        let related = self.incidents.iter().filter(|incident| incident.may_involve(tenant));
        let unrelated = (self.unexplained - related.count() as f32).max(0.0);
        VERDICT + PER_LOG_UNEXPLAINED * unrelated.ln_1p()
    }

    pub(super) fn evidence(&self, tenant: &PoolTenant, needed: f32) -> Evidence {
        let since_first = self.incidents.iter().skip_while(|i| !i.present.contains_key(&tenant.id));
        let exhibit = |incident: &Incident| Exhibit {
            at: incident.at,
            worker: incident.worker,
            harm: incident.harm,
            requests: incident.present[&tenant.id].requests[RECENT],
            all_requests: incident.all_requests,
            was_trial: incident.tried.contains(&tenant.id),
        };
        let exhibits: Vec<_> = self.attended(tenant.id).map(exhibit).collect();
        let score = self.score(tenant, |presence| presence.proof).0;
        Evidence { score, needed, absences: since_first.count() - exhibits.len(), exhibits }
    }

    /// The better of the windows' scores, and which window that is. A score never falls below
    /// zero, so a clean past does not shield a tenant that turns bad.
    fn score(
        &self,
        tenant: &PoolTenant,
        ratios: impl Fn(&Presence) -> PerWindow<f32>,
    ) -> (f32, usize) {
        let mut scores = PerWindow::<f32>::default();
        for incident in &self.incidents {
            let ratios = match incident.present.get(&tenant.id) {
                Some(presence) => ratios(presence),
                // Others were kept away from that worker.
                None if !incident.tried.is_empty() => continue,
                // It may have come through another router.
                None if incident.may_involve(tenant) => continue,
                None => PerWindow::default(),
            };
            scores = std::array::from_fn(|window| (scores[window] + gain(ratios[window])).max(0.0));
        }
        if scores[RECENT] > scores[0] { (scores[RECENT], RECENT) } else { (scores[0], 0) }
    }
}
