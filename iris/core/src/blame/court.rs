//! From harms to suspects and verdicts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::docket::Docket;
use super::evidence::Incident;
use super::sentence::{File, Stage};
use super::{Mode, Withheld, pins};
use crate::{Event, Harm, Pool, Rng, Tenant, Time};

/// A suspect has this score against chance alone, from at least two harms including the latest.
const SUSPICION: f32 = 4.0;
const MAX_SUSPECTS: usize = 4;
const WORKERS_PER_SUSPECT: usize = 4;

/// A suspect is cleared after this long without a harm where it is.
const SUSPECT_FOR: Duration = Duration::from_secs(10);

/// The score that returns a tenant on probation to quarantine: about two harms.
const RELAPSE: f32 = 3.0;

/// Clients can invent tenants, so the files that no operator asked for are bounded.
const MAX_FILES: usize = 10_000;

#[derive(Default)]
pub(crate) struct Court {
    pub(super) docket: Docket,
    /// By tenant id.
    pub(super) files: BTreeMap<u64, File>,
    /// What orders have done since the last sitting.
    pub(super) events: Vec<Event>,
    pub(crate) last_harm: Option<Time>,
    /// That of the newest pool.
    pub(crate) edition: u64,
}

impl Court {
    pub(crate) fn tenant(&self, id: u64) -> Option<Arc<Tenant>> {
        self.files.get(&id).map(|file| file.tenant.clone())
    }

    /// Hears new harms, given as their time, worker and kind, and ends the stages whose time is up.
    pub(crate) fn sit(
        &mut self,
        pool: &Pool,
        harms: &[(Time, usize, Harm)],
        now: Time,
        rng: &mut Rng,
    ) -> Vec<Event> {
        self.docket.forget_old(now);
        for &harm in harms {
            self.last_harm = Some(now);
            self.hear(pool, harm, now, rng);
        }
        let Self { files, events, docket, .. } = self;
        files.retain(|_, file| now < file.until || file.lapse(pool, now, events));
        for file in files.values().filter(|file| file.stage == Stage::Suspect) {
            let is_awaiting_judgement =
                |worker: usize| pool.workers()[worker].condition.lock().ledger.has_pending_harm();
            if !pins::are_all_responsive(pool, &file.tenant)
                && !file.tenant.pins().any(is_awaiting_judgement)
            {
                pins::choose(pool, &file.tenant, docket, rng);
            }
        }
        std::mem::take(events)
    }

    pub(super) fn needed(&self, tenant: &Tenant) -> f32 {
        match self.stage(tenant.id) {
            Stage::Probation => RELAPSE,
            _ => self.docket.needed(tenant),
        }
    }

    pub(super) fn file(&mut self, tenant: &Arc<Tenant>) -> &mut File {
        self.files.entry(tenant.id).or_insert_with(|| File::new(tenant.clone()))
    }

    fn stage(&self, id: u64) -> Stage {
        self.files.get(&id).map_or(Stage::Served, |file| file.stage)
    }

    fn in_stage(&self, stage: Stage) -> impl Iterator<Item = &Arc<Tenant>> {
        self.files.values().filter(move |file| file.stage == stage).map(|file| &file.tenant)
    }

    fn hear(
        &mut self,
        pool: &Pool,
        harm @ (at, worker, kind): (Time, usize, Harm),
        now: Time,
        rng: &mut Rng,
    ) {
        let tried =
            self.in_stage(Stage::Suspect).filter(|tenant| pins::is_trial(pool, tenant, worker, at));
        let incident =
            Incident::weigh(pool, harm, tried.map(|t| t.id).collect(), &self.docket.incidents);
        let present: Vec<_> =
            incident.present.values().map(|seen| pool.renew_in(self, &seen.tenant, None)).collect();
        let names = present.iter().map(|tenant| tenant.name().clone()).collect();
        self.events.push(Event::Lost { worker, harm: kind, present: names });

        let mut is_explained = false;
        for tenant in &present {
            // Or a culprit that was spared once would be spared for as long as it does harm.
            if matches!(self.stage(tenant.id), Stage::Spared(_))
                && self.withheld(pool, tenant).is_none()
            {
                self.sentence(pool, tenant, now);
                is_explained = true;
                continue;
            }
            let Some(file) = self.files.get_mut(&tenant.id) else { continue };
            match file.stage {
                // Elsewhere, it is a request from before the verdict.
                Stage::Quarantined { .. } if tenant.pins().all(|pin| pin != worker) => {}
                Stage::Quarantined { .. } | Stage::Spared(_) => {
                    file.offend(pool, now, &mut self.events)
                }
                _ => continue,
            }
            is_explained = true;
        }
        if is_explained || pool.spec.quarantine.mode == Mode::Off {
            return;
        }
        self.docket.add(incident);
        let is_culprit = |tenant: &&Arc<Tenant>| {
            (self.stage(tenant.id) == Stage::Probation || self.docket.shows_a_habit(tenant))
                && self.docket.convicts(tenant, self.needed(tenant))
        };
        match present.iter().find(is_culprit) {
            Some(culprit) => self.convict(pool, culprit, now),
            None => self.suspect(pool, present, now, rng),
        }
    }

    fn convict(&mut self, pool: &Pool, culprit: &Arc<Tenant>, now: Time) {
        let evidence = self.docket.evidence(culprit, self.needed(culprit));
        self.docket.explain(culprit.id);
        self.sentence(pool, culprit, now);
        self.file(culprit).evidence = Some(evidence);

        for file in self.files.values_mut().filter(|file| file.stage == Stage::Suspect) {
            if self.docket.suspicion(&file.tenant) < SUSPICION {
                file.until = now;
            }
        }
    }

    fn sentence(&mut self, pool: &Pool, culprit: &Arc<Tenant>, now: Time) {
        let (tenant, withheld) = (culprit.name().clone(), self.withheld(pool, culprit));
        self.events.push(match withheld {
            Some(why) => Event::Spared { tenant, why },
            None => Event::Quarantined { tenant, manual: false },
        });
        let file = self.file(culprit);
        file.verdicts += u32::from(withheld.is_none());
        let stage = withheld.map_or(Stage::Quarantined { manual: false }, Stage::Spared);
        file.enter(pool, stage, now + file.quiet_spell(pool));
    }

    fn withheld(&self, pool: &Pool, culprit: &Tenant) -> Option<Withheld> {
        let allowed = (pool.spec.quarantine.max_share * f64::from(pool.census.users())).max(1.0);
        let confined = self.in_stage(Stage::Quarantined { manual: false }).count();
        let is_full = confined >= allowed as usize || self.files.len() >= MAX_FILES;
        Self::immunity(pool, culprit).or(is_full.then_some(Withheld::Capped))
    }

    /// `present` attended the latest harm. They and the suspects so far compete for a few places.
    fn suspect(&mut self, pool: &Pool, present: Vec<Arc<Tenant>>, now: Time, rng: &mut Rng) {
        let is_new = |tenant: &&Arc<Tenant>| {
            self.stage(tenant.id) == Stage::Served
                && self.docket.attended(tenant.id).nth(1).is_some()
                && self.docket.suspicion(tenant) >= SUSPICION
        };
        let all = self.in_stage(Stage::Suspect).chain(present.iter().filter(is_new));
        let mut ranked: Vec<_> =
            all.map(|tenant| (self.docket.suspicion(tenant), tenant.clone())).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let places = (pool.members().count() / WORKERS_PER_SUSPECT).clamp(1, MAX_SUSPECTS);

        for (rank, (_, tenant)) in ranked.iter().enumerate() {
            let was_suspect = self.stage(tenant.id) == Stage::Suspect;
            if rank >= places {
                if was_suspect {
                    self.file(tenant).until = now;
                }
            } else if present.iter().any(|other| other.id == tenant.id) {
                if !was_suspect {
                    self.file(tenant).enter(pool, Stage::Suspect, now);
                    self.events.push(Event::Suspected { tenant: tenant.name().clone() });
                }
                let file = self.file(tenant);
                file.until = now + SUSPECT_FOR;
                let tenant = file.tenant.clone();
                if Self::immunity(pool, &tenant).is_none() {
                    pins::choose(pool, &tenant, &self.docket, rng);
                }
            }
        }
    }

    pub(super) fn immunity(pool: &Pool, tenant: &Tenant) -> Option<Withheld> {
        if pool.spec.quarantine.mode != Mode::Enforce {
            Some(Withheld::Observing)
        } else if !tenant.policy.quarantine {
            Some(Withheld::Exempt)
        } else {
            (pool.census.users() < 2).then_some(Withheld::OnlyUser)
        }
    }
}
