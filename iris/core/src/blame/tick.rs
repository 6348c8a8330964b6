//! From harms to suspects and verdicts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::case::{CaseStage, CaseState};
use super::evidence::Incident;
use super::incidents::IncidentLog;
use super::{Mode, Withheld, pins};
use crate::{Event, Harm, Pool, PoolTenant, Rng, Time};

/// A suspect has this score against chance alone, from at least two harms including the latest.
const SUSPICION: f32 = 4.0;
const MAX_SUSPECTS: usize = 4;
const WORKERS_PER_SUSPECT: usize = 4;

/// A suspect is cleared after this long without a harm where it is.
const SUSPECT_FOR: Duration = Duration::from_secs(10);

/// The score that returns a tenant on probation to quarantine: about two harms.
const RELAPSE: f32 = 3.0;

/// Clients can invent tenants, so the cases that no operator asked for are bounded.
const MAX_CASES: usize = 10_000;

#[derive(Default)]
pub(crate) struct Blame {
    pub(super) incident_log: IncidentLog,
    /// By tenant id.
    pub(super) cases: BTreeMap<u64, CaseState>,
    /// What has happened since the last tick.
    pub(super) events: Vec<Event>,
    pub(crate) last_harm: Option<Time>,
    /// That of the newest pool.
    pub(crate) version: u64,
}

impl Blame {
    pub(crate) fn tenant(&self, id: u64) -> Option<Arc<PoolTenant>> {
        self.cases.get(&id).map(|case| case.tenant.clone())
    }

    /// Takes in new harms, given as their time, worker and kind, and ends the stages whose time is up.
    pub(crate) fn tick(
        &mut self,
        pool: &Pool,
        harms: &[(Time, usize, Harm)],
        now: Time,
        rng: &mut Rng,
    ) -> Vec<Event> {
        self.incident_log.forget_old(now);
        for &harm in harms {
            self.last_harm = Some(now);
            self.on_incident(pool, harm, now, rng);
        }

        let Self { cases, events, incident_log, .. } = self;
        cases.retain(|_, case| now < case.until || case.expire(pool, now, events));

        for case in cases.values().filter(|case| case.stage == CaseStage::Suspect) {
            let has_pending_harm =
                |worker: usize| pool.workers()[worker].stats.lock().detector.has_pending_harm();
            if !pins::are_all_responsive(pool, &case.tenant)
                && !case.tenant.pins().any(has_pending_harm)
            {
                pins::choose(pool, &case.tenant, incident_log, rng);
            }
        }

        std::mem::take(events)
    }

    pub(super) fn needed(&self, tenant: &PoolTenant) -> f32 {
        match self.stage(tenant.id) {
            CaseStage::Probation => RELAPSE,
            _ => self.incident_log.needed(tenant),
        }
    }

    pub(super) fn case_mut(&mut self, tenant: &Arc<PoolTenant>) -> &mut CaseState {
        self.cases.entry(tenant.id).or_insert_with(|| CaseState::new(tenant.clone()))
    }

    fn stage(&self, id: u64) -> CaseStage {
        self.cases.get(&id).map_or(CaseStage::Normal, |case| case.stage)
    }

    fn in_stage(&self, stage: CaseStage) -> impl Iterator<Item = &Arc<PoolTenant>> {
        self.cases.values().filter(move |case| case.stage == stage).map(|case| &case.tenant)
    }

    fn on_incident(
        &mut self,
        pool: &Pool,
        harm @ (at, worker, kind): (Time, usize, Harm),
        now: Time,
        rng: &mut Rng,
    ) {
        let tried = self
            .in_stage(CaseStage::Suspect)
            .filter(|tenant| pins::is_trial(pool, tenant, worker, at));
        let incident = Incident::weigh(
            pool,
            harm,
            tried.map(|t| t.id).collect(),
            &self.incident_log.incidents,
        );
        let present: Vec<_> =
            incident.present.values().map(|seen| pool.renew_in(self, &seen.tenant, None)).collect();
        let names = present.iter().map(|tenant| tenant.name().clone()).collect();
        self.events.push(Event::Lost { worker, harm: kind, present: names });

        let mut is_explained = false;
        for tenant in &present {
            // Or a culprit that was spared once would be spared for as long as it does harm.
            if matches!(self.stage(tenant.id), CaseStage::Spared(_))
                && self.withheld(pool, tenant).is_none()
            {
                self.quarantine_or_spare(pool, tenant, now);
                is_explained = true;
                continue;
            }
            let Some(case) = self.cases.get_mut(&tenant.id) else { continue };
            match case.stage {
                // Elsewhere, it is a request from before the verdict.
                CaseStage::Quarantined { .. } if tenant.pins().all(|pin| pin != worker) => {}
                CaseStage::Quarantined { .. } | CaseStage::Spared(_) => {
                    case.on_repeat_harm(pool, now, &mut self.events)
                }
                _ => continue,
            }
            is_explained = true;
        }

        if is_explained || pool.spec.quarantine.mode == Mode::Off {
            return;
        }

        self.incident_log.add(incident);
        let is_culprit = |tenant: &&Arc<PoolTenant>| {
            (self.stage(tenant.id) == CaseStage::Probation
                || self.incident_log.has_separate_harms(tenant))
                && self.incident_log.convicts(tenant, self.needed(tenant))
        };
        match present.iter().find(is_culprit) {
            Some(culprit) => self.convict(pool, culprit, now),
            None => self.suspect(pool, present, now, rng),
        }
    }

    fn convict(&mut self, pool: &Pool, culprit: &Arc<PoolTenant>, now: Time) {
        let evidence = self.incident_log.evidence(culprit, self.needed(culprit));
        self.incident_log.explain(culprit.id);
        self.quarantine_or_spare(pool, culprit, now);
        self.case_mut(culprit).evidence = Some(evidence);

        for case in self.cases.values_mut().filter(|case| case.stage == CaseStage::Suspect) {
            if self.incident_log.suspicion(&case.tenant) < SUSPICION {
                case.until = now;
            }
        }
    }

    fn quarantine_or_spare(&mut self, pool: &Pool, culprit: &Arc<PoolTenant>, now: Time) {
        let tenant = culprit.name().clone();
        let withheld = self.withheld(pool, culprit);
        self.events.push(match withheld {
            Some(why) => Event::Spared { tenant, why },
            None => Event::Quarantined { tenant, manual: false },
        });

        let case = self.case_mut(culprit);
        case.verdicts += u32::from(withheld.is_none());
        let stage = withheld.map_or(CaseStage::Quarantined { manual: false }, CaseStage::Spared);
        case.enter(pool, stage, now + case.quiet_period(pool));
    }

    fn withheld(&self, pool: &Pool, culprit: &PoolTenant) -> Option<Withheld> {
        let allowed =
            (pool.spec.quarantine.max_share * f64::from(pool.active_users.users())).max(1.0);
        let confined = self.in_stage(CaseStage::Quarantined { manual: false }).count();
        let is_full = confined >= allowed as usize || self.cases.len() >= MAX_CASES;
        Self::immunity(pool, culprit).or(is_full.then_some(Withheld::Capped))
    }

    /// `present` attended the latest harm. They and the suspects so far compete to be among the few suspects.
    fn suspect(&mut self, pool: &Pool, present: Vec<Arc<PoolTenant>>, now: Time, rng: &mut Rng) {
        let is_new = |tenant: &&Arc<PoolTenant>| {
            self.stage(tenant.id) == CaseStage::Normal
                && self.incident_log.attended(tenant.id).nth(1).is_some()
                && self.incident_log.suspicion(tenant) >= SUSPICION
        };
        let all = self.in_stage(CaseStage::Suspect).chain(present.iter().filter(is_new));
        let mut ranked: Vec<_> =
            all.map(|tenant| (self.incident_log.suspicion(tenant), tenant.clone())).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let max_suspects = (pool.members().count() / WORKERS_PER_SUSPECT).clamp(1, MAX_SUSPECTS);

        for (rank, (_, tenant)) in ranked.iter().enumerate() {
            let was_suspect = self.stage(tenant.id) == CaseStage::Suspect;
            if rank >= max_suspects {
                if was_suspect {
                    self.case_mut(tenant).until = now;
                }
            } else if present.iter().any(|other| other.id == tenant.id) {
                if !was_suspect {
                    self.case_mut(tenant).enter(pool, CaseStage::Suspect, now);
                    self.events.push(Event::Suspected { tenant: tenant.name().clone() });
                }
                let case = self.case_mut(tenant);
                case.until = now + SUSPECT_FOR;
                let tenant = case.tenant.clone();
                if Self::immunity(pool, &tenant).is_none() {
                    pins::choose(pool, &tenant, &self.incident_log, rng);
                }
            }
        }
    }

    pub(super) fn immunity(pool: &Pool, tenant: &PoolTenant) -> Option<Withheld> {
        if pool.spec.quarantine.mode != Mode::Enforce {
            Some(Withheld::Observing)
        } else if !tenant.policy.quarantine {
            Some(Withheld::Exempt)
        } else {
            (pool.active_users.users() < 2).then_some(Withheld::OnlyUser)
        }
    }
}
