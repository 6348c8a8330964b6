//! Which discovered workers have a rank in placement. There is no I/O or clock here.
//!
//! Freeing a crashed worker's rank would hand a poison tenant the next one, until none is left.
//! Keeping a retired worker's would leave tenants with only departed ones after a rolling update.

use std::collections::BTreeMap;
use std::time::Duration;

use iris_config::provider::{MAX_WORKERS, Member, Update};
use iris_core::{Readiness, Time};

#[derive(Clone, Debug, PartialEq)]
pub struct RankedMember {
    pub member: Member,
    /// It has vanished after a crash, and keeps its rank until then.
    pub until: Option<Time>,
}

/// By layer and id, so the order in which a source lists workers changes nothing.
type RankedMembers = BTreeMap<(String, String), RankedMember>;

#[derive(Default)]
pub struct Ranks {
    /// `None` before the first update.
    entries: Option<RankedMembers>,
}

fn key(member: &Member) -> (String, String) {
    (member.layer.clone(), member.id.clone())
}

impl Ranks {
    pub fn restored(entries: impl Iterator<Item = RankedMember>) -> Self {
        let entries = entries.take(MAX_WORKERS).map(|entry| (key(&entry.member), entry));
        Self { entries: Some(entries.collect()) }
    }

    pub fn entries(&self) -> Option<impl Iterator<Item = &RankedMember>> {
        self.entries.as_ref().map(RankedMembers::values)
    }

    /// `is_down` gives the router's own finding, for a worker that vanishes without a word.
    pub fn update(
        &mut self,
        update: Update,
        now: Time,
        grace: Duration,
        is_down: impl Fn(&Member) -> bool,
    ) {
        let is_first = self.entries.is_none();
        let mut old = self.entries.take().unwrap_or_default();

        let mut new = RankedMembers::new();
        for member in update.listed {
            let key = key(&member);
            let had_rank = |entry: RankedMember| entry.member.readiness != Readiness::Terminating;
            // One that is still starting gets no rank, or a rolling update could fill a shard with
            // such. At the first update, it cannot be told from one that has crashed.
            if old.remove(&key).is_some_and(had_rank)
                || member.readiness != Readiness::Unready
                || is_first
            {
                new.entry(key).or_insert(RankedMember { member, until: None });
            }
        }

        for member in &update.stopped {
            let key = key(member);
            if old.get(&key).is_some_and(|entry| entry.member.readiness != Readiness::Unready) {
                old.remove(&key);
            }
        }

        for (key, mut entry) in old {
            if entry.until.is_none() && !update.unknown_layers.contains(&entry.member.layer) {
                let has_crashed = match entry.member.readiness {
                    Readiness::Unready => true,
                    // A whole rolling update can fit in a gap, and its old workers are all down.
                    Readiness::Ready => !update.after_gap && is_down(&entry.member),
                    Readiness::Terminating => false,
                };
                if !has_crashed {
                    continue;
                }
                entry.member.readiness = Readiness::Unready;
                entry.until = Some(now + grace);
            }
            if new.len() < MAX_WORKERS {
                new.insert(key, entry);
            }
        }
        self.entries = Some(new);
        self.expire(now);
    }

    pub fn expire(&mut self, now: Time) {
        if let Some(entries) = &mut self.entries {
            entries.retain(|_, entry| entry.until.is_none_or(|until| now < until));
        }
    }

    pub fn next_expiry(&self) -> Option<Time> {
        self.entries()?.filter_map(|entry| entry.until).min()
    }
}

#[cfg(test)]
mod tests {
    use super::Readiness::{Ready, Terminating, Unready};
    use super::*;

    const GRACE: Duration = Duration::from_secs(60);

    fn worker(readiness: Readiness) -> Member {
        Member { layer: "a".into(), id: "w".into(), address: ([10, 0, 0, 1], 80).into(), readiness }
    }

    fn listed(readiness: Readiness) -> Update {
        Update { listed: vec![worker(readiness)], ..Update::default() }
    }

    fn stopped() -> Update {
        Update { stopped: vec![worker(Terminating)], ..Update::default() }
    }

    fn gone() -> Update {
        Update::default()
    }

    fn after<const N: usize>(updates: [Update; N], is_down: bool) -> Ranks {
        let mut ranks = Ranks::default();
        updates.into_iter().for_each(|update| ranks.update(update, Time::ZERO, GRACE, |_| is_down));
        ranks
    }

    fn readiness(ranks: &Ranks) -> Option<Readiness> {
        ranks.entries().unwrap().next().map(|entry| entry.member.readiness)
    }

    #[test]
    fn a_worker_gets_its_rank_when_first_ready_and_keeps_it_while_unready() {
        assert_eq!(readiness(&after([gone(), listed(Unready), listed(Unready)], false)), None);
        assert_eq!(readiness(&after([listed(Ready), listed(Unready)], false)), Some(Unready));
        assert_eq!(readiness(&after([listed(Unready)], false)), Some(Unready));
        // A StatefulSet's new pod has the name of the old one.
        assert_eq!(readiness(&after([listed(Terminating), listed(Unready)], false)), None);
    }

    #[test]
    fn a_worker_that_vanishes_after_a_crash_keeps_its_rank_for_one_grace_time() {
        for mut ranks in [
            after([listed(Ready), listed(Unready), gone()], false),
            after([listed(Ready), listed(Unready), stopped(), stopped()], false),
            after([listed(Ready), gone()], true),
        ] {
            ranks.update(gone(), Time::ZERO + GRACE / 2, GRACE, |_| true);
            assert_eq!(readiness(&ranks), Some(Unready));
            assert_eq!(ranks.next_expiry(), Some(Time::ZERO + GRACE));
            ranks.expire(Time::ZERO + GRACE);
            assert_eq!(readiness(&ranks), None);
        }
    }

    #[test]
    fn a_worker_that_returns_in_its_grace_time_stays() {
        let ranks = after([listed(Ready), gone(), listed(Ready)], true);
        assert_eq!((readiness(&ranks), ranks.next_expiry()), (Some(Ready), None));
    }

    #[test]
    fn a_graceful_end_frees_the_rank_even_if_the_router_saw_the_worker_stop() {
        assert_eq!(readiness(&after([listed(Ready), listed(Terminating), gone()], true)), None);
        assert_eq!(readiness(&after([listed(Ready), stopped()], true)), None);
        assert_eq!(readiness(&after([listed(Ready), gone()], false)), None);
    }

    #[test]
    fn nothing_is_concluded_from_what_was_not_seen() {
        let resumed = Update { after_gap: true, ..gone() };
        assert_eq!(readiness(&after([listed(Ready), resumed], true)), None);
        let failed = Update { unknown_layers: vec!["a".into()], ..gone() };
        assert_eq!(readiness(&after([listed(Ready), failed], true)), Some(Ready));
    }
}
