//! Tenants that are often where workers come to harm, without proof. They are pinned as a test.

use std::sync::Arc;
use std::time::Duration;

use super::case::CaseStage;
use super::evidence::Incident;
use super::incidents::IncidentLog;
use super::witness::{LOST, RECENT};
use super::{Blame, pins};
use crate::subject::SubjectKey;
use crate::{Accused, Event, Pool, PoolTenant, Rng, Time};

/// A suspect has this score against chance alone, from two separate requests including the latest.
const SUSPICION: f32 = 4.0;

/// Stops that may have been graceful make a suspect only if it was at this many in a row.
const STREAK: usize = 3;
const STREAK_SUSPICION: f32 = 6.0;

const MAX_SUSPECTS: usize = 4;
const WORKERS_PER_SUSPECT: usize = 4;

/// A suspect is cleared after this long without a harm where it is.
const SUSPECT_FOR: Duration = Duration::from_secs(10);

/// By place alone, since that is what a pin can test.
fn hint(incident: &Incident, key: SubjectKey, window: usize) -> f32 {
    let ratio = incident.attendance(&key, window).map_or(0.0, |one| one.ratios[window].any_worker);
    (0.5 + 0.5 * ratio).ln()
}

impl IncidentLog {
    fn suspicion(&self, tenant: &PoolTenant) -> f32 {
        let key = SubjectKey::of_tenant(tenant.id);
        let counts = |incident: &&Incident| {
            // It was kept away from that worker, or may have come through another router.
            let is_excused = !incident.tried.is_empty()
                || (incident.routers > 1 && tenant.footprint().any(|own| own == incident.worker));
            incident.finding.is_confirmed && (incident.presence(&key).is_some() || !is_excused)
        };
        let sum = |window| {
            let add = |sum: f32, incident| (sum + hint(incident, key, window)).max(0.0);
            self.incidents.iter().filter(counts).fold(0.0, add)
        };
        sum(LOST).max(sum(RECENT)).max(self.streak(key) - STREAK_SUSPICION + SUSPICION)
    }

    fn streak(&self, key: SubjectKey) -> f32 {
        let streak = self.incidents.iter().rev().take_while(|one| one.presence(&key).is_some());
        let sum = |window| streak.clone().map(|incident| hint(incident, key, window)).sum::<f32>();
        if streak.clone().count() >= STREAK { sum(LOST).max(sum(RECENT)) } else { 0.0 }
    }

    fn has_separate_harms(&self, tenant: &PoolTenant) -> bool {
        let attended = self.attended(SubjectKey::of_tenant(tenant.id), RECENT);
        attended.filter(|(_, presence)| presence.separate[RECENT] > 0).nth(1).is_some()
    }
}

impl Blame {
    pub(super) fn suspects(&self) -> impl Iterator<Item = &Arc<PoolTenant>> {
        let suspects = self.cases.values().filter(|case| case.stage == CaseStage::Suspect);
        suspects.filter_map(|case| case.accused.whole_tenant())
    }

    /// `present` attended the latest harm. They and the suspects so far compete to be among the few suspects.
    pub(super) fn suspect(
        &mut self,
        pool: &Pool,
        present: &[Arc<PoolTenant>],
        now: Time,
        rng: &mut Rng,
    ) {
        let stage =
            |blame: &Self, tenant: &PoolTenant| blame.stage(SubjectKey::of_tenant(tenant.id));
        let is_new = |tenant: &&Arc<PoolTenant>| {
            stage(self, tenant) == CaseStage::Normal
                && self.incident_log.has_separate_harms(tenant)
                && self.incident_log.suspicion(tenant) >= SUSPICION
        };
        let all = self.suspects().chain(present.iter().filter(is_new));
        let mut ranked: Vec<_> =
            all.map(|tenant| (self.incident_log.suspicion(tenant), tenant.clone())).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let max_suspects = (pool.members().count() / WORKERS_PER_SUSPECT).clamp(1, MAX_SUSPECTS);

        for (rank, (_, tenant)) in ranked.iter().enumerate() {
            let accused = Accused::from(tenant);
            let was_suspect = stage(self, tenant) == CaseStage::Suspect;
            if rank >= max_suspects {
                if was_suspect {
                    self.case_mut(&accused).until = now;
                }
            } else if present.iter().any(|other| other.id == tenant.id) {
                if !was_suspect {
                    self.case_mut(&accused).enter(pool, CaseStage::Suspect, now);
                    self.events.push(Event::Suspected { tenant: tenant.name().clone() });
                }
                self.case_mut(&accused).until = now + SUSPECT_FOR;
                if Self::immunity(pool, &accused).is_none() {
                    pins::choose(pool, tenant, &self.incident_log, rng);
                }
            }
        }
    }

    /// After a verdict, which has taken its harms out of the log.
    pub(super) fn clear_bystanders(&mut self, now: Time) {
        for case in self.cases.values_mut().filter(|case| case.stage == CaseStage::Suspect) {
            let suspicion = case.accused.whole_tenant().map(|own| self.incident_log.suspicion(own));
            if suspicion < Some(SUSPICION) {
                case.until = now;
            }
        }
    }

    /// Moves the suspects whose pins have left service, once it is known why they have.
    pub(super) fn move_pins(&self, pool: &Pool, rng: &mut Rng) {
        let is_pending = |worker: usize| pool.workers()[worker].stats.lock().has_pending_harm();
        for tenant in self.suspects() {
            if !pins::are_all_responsive(pool, tenant) && !tenant.pins().any(is_pending) {
                pins::choose(pool, tenant, &self.incident_log, rng);
            }
        }
    }
}
