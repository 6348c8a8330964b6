//! Choosing the narrowest subject that explains the harms.

use std::time::Duration;

use foldhash::HashSet;

use super::Blame;
use super::evidence::{Incident, Presence};
use super::incidents::{Prior, Score, gain};
use super::witness::{LOST, RECENT};
use crate::attempt_log::MEMORY;
use crate::subject::SubjectKey;
use crate::{Accused, Pool};

/// How far ahead of every rival the culprit must be, on the harms that it attended.
const LEAD: f32 = 3.0;

/// From this score on, the lost requests of a subject that is never served are not sent again.
const TOO_RISKY_TO_RETRY: f32 = 4.0;
pub(super) const NO_RETRIES_FOR: Duration = Duration::from_secs(60);

/// Refusing a subject that has this many answers for each harm would cost more than it saves.
const SERVED_PER_HARM: u32 = 10;

pub(super) struct Culprit {
    pub(super) accused: Accused,
    pub(super) score: Score,
    /// It spans tenants, and nearly all of its requests do no harm.
    pub(super) is_mostly_served: bool,
    /// Some of its requests are answered.
    pub(super) is_ever_served: bool,
    /// The subjects that the same requests belong to. Further harm may show that it was one of them.
    pub(super) alternatives: Vec<SubjectKey>,
}

/// What the latest incident leads to.
#[derive(Default)]
pub(super) struct Conclusion {
    pub(super) culprit: Option<Culprit>,
    /// They are halfway to a verdict.
    pub(super) not_to_retry: Vec<Accused>,
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    presence: &'a Presence,
    score: Score,
}

/// The subjects of the latest incident.
struct Inquiry<'a> {
    blame: &'a Blame,
    pool: &'a Pool,
    latest: &'a Incident,
    /// Those that are among the alternatives of a case. There may be thousands of cases to search.
    alternatives: HashSet<SubjectKey>,
}

impl Blame {
    pub(super) fn conclude(&self, pool: &Pool) -> Conclusion {
        let Some(latest) = self.incident_log.incidents.last() else { return Conclusion::default() };
        let alternatives = self.alternatives().filter(|key| latest.presence(key).is_some());
        let inquiry = Inquiry { blame: self, pool, latest, alternatives: alternatives.collect() };

        // A subject that this harm speaks for cannot have reached a verdict by it.
        let has_gained =
            |one: &&Presence| one.ratios.iter().any(|ratios| ratios.flaky_worker > 1.0);
        let eligible =
            latest.present.iter().filter(has_gained).filter(|one| inquiry.is_eligible(one));
        let candidates: Vec<_> = eligible.map(|presence| inquiry.candidate(presence)).collect();

        let is_risky = |one: &&Candidate<'_>| {
            let Candidate { presence, score } = one;
            score.against_chance >= TOO_RISKY_TO_RETRY
                && presence.served == 0
                && !presence.key.is_whole_tenant()
        };
        Conclusion {
            culprit: inquiry.choose(&candidates),
            not_to_retry: candidates
                .iter()
                .filter(is_risky)
                .map(|one| latest.accused(one.presence))
                .collect(),
        }
    }
}

impl<'a> Inquiry<'a> {
    fn prior(&self, key: SubjectKey) -> Prior {
        self.blame.prior(key, self.alternatives.contains(&key))
    }

    fn candidate(&self, presence: &'a Presence) -> Candidate<'a> {
        let score = self.blame.incident_log.score(presence.key, self.prior(presence.key));
        Candidate { presence, score }
    }

    fn choose(&self, candidates: &[Candidate<'a>]) -> Option<Culprit> {
        let proven = candidates.iter().filter(|one| self.is_proven(one) && !self.has_rival(one));
        let proven: Vec<_> = proven.copied().collect();
        let rank = |one: &Candidate<'_>| (!self.is_mostly_served(one), one.score.margin());
        let best = *proven
            .iter()
            .max_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal))?;

        // A part of a proven subject needs no proof of its own: restraining less can wrong nobody.
        let whole = self.latest.accused(best.presence).subject;
        let parts = self.latest.present.iter().filter(|one| {
            self.is_eligible(one) && whole.contains(&self.latest.accused(one).subject)
        });
        let parts = parts.map(|presence| Candidate { presence, ..best });
        let fitting = (proven.iter().copied().chain(parts)).filter(|one| {
            self.misses(one.presence, &best) * 4 <= self.harms(&best) && !self.has_rival(one)
        });
        let narrowest =
            fitting.min_by_key(|one| (self.is_mostly_served(one), self.breadth(one.presence)));
        let chosen = narrowest.unwrap_or(best);

        let is_alternative = |other: &&Presence| {
            other.key != chosen.presence.key
                && self.latest.overlap(chosen.presence, other, chosen.score.window)
                && self.misses(other, &chosen) == 0
        };
        Some(Culprit {
            accused: self.latest.accused(chosen.presence),
            score: chosen.score,
            is_mostly_served: self.is_mostly_served(&chosen),
            is_ever_served: chosen.presence.served > 0,
            alternatives: self
                .latest
                .present
                .iter()
                .filter(is_alternative)
                .map(|one| one.key)
                .collect(),
        })
    }

    /// Behind a proxy that is not trusted, one client is the whole of every tenant.
    fn is_eligible(&self, presence: &Presence) -> bool {
        let key = presence.key;
        let served = |key: SubjectKey| self.latest.presence(&key).map_or(0, |one| one.served);
        let is_proxy = key.client.is_some()
            && 2 * served(key.across_tenants()) > self.latest.all_served
            && key.tenant.is_some_and(|id| served(SubjectKey::of_tenant(id)) == presence.served);
        !is_proxy && !self.blame.has_verdict(key)
    }

    /// One request that is retried can kill twice, so a verdict takes separate ones. A subject that
    /// is likely to hold innocent requests takes one more.
    fn is_proven(&self, &Candidate { presence, score }: &Candidate<'_>) -> bool {
        let is_wide =
            presence.key.is_whole_tenant() || (presence.is_template() && presence.served > 0);
        let separate = match self.prior(presence.key) {
            Prior::OnProbation => 1,
            Prior::Implicated => 1 + usize::from(is_wide),
            Prior::None => 2 + usize::from(is_wide),
        };
        score.margin() >= 0.0 && score.separate >= separate && presence.requests[score.window] > 0
    }

    /// Whether other requests explain the same harms about as well.
    fn has_rival(&self, &Candidate { presence, score }: &Candidate<'_>) -> bool {
        let attended = self.blame.incident_log.attended(presence.key, score.window);
        let total = |key: &SubjectKey, window: usize| -> f32 {
            let ratio = |incident: &Incident| {
                incident.attendance(key, window).map_or(0.0, |one| match one.separate[window] {
                    0 => one.ratios[window].flaky_worker,
                    _ => one.ratios[window].any_request,
                })
            };
            attended.clone().map(|(incident, _)| gain(incident, ratio(incident))).sum()
        };

        // At a single harm every rare request is a rival, and only the earlier verdict tells them apart.
        if attended.clone().nth(1).is_none() {
            return false;
        }
        let own = total(&presence.key, score.window);
        // Within the last second, a pinned tenant has all its clients at every harm.
        let needs_wide_lead = score.window == RECENT && presence.key.client.is_some();
        let close = if needs_wide_lead { (own - LEAD).min(own / 2.0) } else { own - LEAD };
        let mut others = self
            .latest
            .present
            .iter()
            .filter(|other| !self.latest.overlap(presence, other, RECENT));
        others.any(|other| total(&other.key, LOST).max(total(&other.key, RECENT)) > close)
    }

    fn harms(&self, candidate: &Candidate<'_>) -> usize {
        self.blame.incident_log.attended(candidate.presence.key, candidate.score.window).count()
    }

    /// How many of a candidate's harms were not shared by any request of `other`.
    fn misses(&self, other: &Presence, candidate: &Candidate<'_>) -> usize {
        let window = candidate.score.window;
        let is_missed = |(incident, own): &(&Incident, &Presence)| {
            !incident.presence(&other.key).is_some_and(|other| incident.overlap(own, other, window))
        };
        self.blame.incident_log.attended(candidate.presence.key, window).filter(is_missed).count()
    }

    /// The harmless traffic that a verdict would restrain, and then what is mildest by its nature.
    fn breadth(&self, presence: &Presence) -> (bool, u32, u8, bool) {
        let kind = match presence.key {
            SubjectKey { tenant: Some(_), pattern: Some(_), .. } => 0,
            SubjectKey { tenant: None, client: Some(_), .. } => 1,
            SubjectKey { client: Some(_), .. } => 2,
            SubjectKey { pattern: Some(_), .. } => 3,
            _ => 4,
        };
        (presence.key.is_whole_tenant(), presence.served, kind, presence.is_template())
    }

    /// A tenant bears the cost of its own requests. A client does too, unless it speaks for many.
    fn is_mostly_served(&self, &Candidate { presence, score }: &Candidate<'_>) -> bool {
        let now = self.latest.finding.at;
        let attended = self.blame.incident_log.attended(presence.key, score.window);
        let harms = attended.filter(|(one, _)| now.since(one.finding.at) <= MEMORY).count() as u32;
        let max_share = self.pool.spec.quarantine.max_share;
        let is_shared = presence.key.pattern.is_some()
            || f64::from(presence.served) > max_share * f64::from(self.latest.all_served);
        presence.key.tenant.is_none()
            && is_shared
            && presence.served_lately > SERVED_PER_HARM * harms
    }
}
