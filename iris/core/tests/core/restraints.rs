//! What follows a verdict on a pattern or a client. Each test runs for every such kind of subject.

use std::sync::Arc;

use iris_core::TenantState::{Normal, Probation, Quarantined};
use iris_core::{
    Accused, Event, Failure, GaveUp, Mode, Pattern, Pool, PoolSpec, PoolTenant, Refusal,
    RequestLabel, Selection, Subject, TenantPolicy, Withheld,
};

use crate::fixture::{Fixture, PAGES, RESTART, fleet};
use crate::{SelectionExt, at, client, crash_with, get, millis, spec, tenant};

const EXPORT: &str = "/reports/7/export";
const STRANGER: u8 = 200;

#[derive(Clone, Copy, Debug)]
enum Culprit {
    TenantsPattern,
    Pattern,
    Client,
}

const CULPRITS: [Culprit; 3] = [Culprit::TenantsPattern, Culprit::Pattern, Culprit::Client];

impl Culprit {
    fn subject(self) -> Subject {
        let pattern = Some(Pattern::new("GET", EXPORT));
        match self {
            Self::TenantsPattern => Subject { pattern, ..Subject::from("t0") },
            Self::Pattern => Subject { pattern, ..Subject::default() },
            Self::Client => Subject { client: Some(client(STRANGER)), ..Subject::default() },
        }
    }

    fn accused(self, pool: &Pool) -> Accused {
        let subject = self.subject();
        Accused { tenant: subject.tenant.as_ref().map(|name| tenant(pool, name, 2)), subject }
    }

    /// Its requests have nothing else in common.
    fn request(self, fixture: &Fixture<'_>, number: usize) -> (Arc<PoolTenant>, RequestLabel) {
        let (tenant, label) = match self {
            Self::TenantsPattern => (0, get(EXPORT, number as u8 % 3)),
            Self::Pattern => (number, get(EXPORT, 3 * number as u8)),
            Self::Client => (number, get(PAGES[number % PAGES.len()], STRANGER)),
        };
        (fixture.bystanders[tenant].clone(), label)
    }

    fn select<'a>(self, fixture: &mut Fixture<'a>) -> Selection<'a> {
        let (tenant, label) = self.request(fixture, 0);
        fixture.select_as(&tenant, &label)
    }

    /// Three crashes are enough for a verdict.
    fn harm(self, pool: &Pool) -> Fixture<'_> {
        let mut fixture = Fixture::new(pool, 40);
        for number in 0..3 {
            let (tenant, label) = self.request(&fixture, number);
            fixture.kill(&tenant, &label);
        }
        fixture
    }

    fn convict(self, pool: &Pool) -> Fixture<'_> {
        let mut fixture = self.harm(pool);
        assert_eq!(pool.convicted(), [(self.subject(), Quarantined)]);
        fixture.events.clear();
        fixture
    }

    fn put_on_probation(self, pool: &Pool) -> Fixture<'_> {
        let mut fixture = self.convict(pool);
        fixture.pass(millis(29_950) - RESTART);
        assert_eq!(self.select(&mut fixture).refusal(), Some(Refusal::Barred));
        fixture.pass(millis(50));
        assert_eq!(fixture.tenant_events(), [Event::Probation { subject: self.subject() }]);
        fixture
    }
}

fn observe(spec: &mut PoolSpec) {
    spec.quarantine.mode = Mode::Observe;
}

fn exempt(spec: &mut PoolSpec) {
    spec.exemptions.patterns.extend(Pattern::parse("GET /reports/*/*"));
    spec.exemptions.clients.push(client(STRANGER - 5)..=client(STRANGER + 5));
}

#[test]
fn a_verdict_is_only_reported_when_observing_or_for_an_exempt_subject() {
    let configs: [(fn(&mut PoolSpec), _); 2] =
        [(observe, Withheld::Observing), (exempt, Withheld::Exempt)];
    for culprit in CULPRITS {
        for (change, why) in configs {
            let pool = fleet(16, change);
            let mut fixture = culprit.harm(&pool);
            assert!(fixture.events.contains(&Event::Spared { subject: culprit.subject(), why }));
            assert_eq!(pool.case(culprit.subject(), fixture.now).withheld, Some(why));

            // Nor does a wider subject take the blame in its place.
            for number in 3..12 {
                let (tenant, label) = culprit.request(&fixture, number);
                assert_eq!(fixture.kill(&tenant, &label), [], "{culprit:?}, {why:?}");
            }
        }
    }
}

#[test]
fn an_exempt_tenants_requests_pass_a_verdict_on_all_tenants() {
    for culprit in [Culprit::Pattern, Culprit::Client] {
        let pool = fleet(16, |_| ());
        let mut fixture = culprit.convict(&pool);
        let exempt = pool.tenant("vip", TenantPolicy { quarantine: false, ..TenantPolicy::new(2) });
        let label = get(EXPORT, STRANGER);
        assert!(fixture.select_as(&exempt, &label).served().is_some());
        assert!(fixture.select_as(&tenant(&pool, "other", 2), &label).served().is_none());
    }
}

#[test]
fn a_change_of_config_keeps_a_verdict_unless_it_rules_it_out() {
    let configs: [(fn(&mut PoolSpec), _); 3] = [(|_| (), true), (observe, false), (exempt, false)];
    for culprit in CULPRITS {
        for (change, is_kept) in configs {
            let old = fleet(16, |_| ());
            culprit.convict(&old);
            let mut spec = spec(4, 9, Some(16));
            change(&mut spec);

            let new = old.reconfigure("seed", &spec);
            let refusal = culprit.select(&mut Fixture::new(&new, 1)).refusal();
            assert_eq!(refusal, is_kept.then_some(Refusal::Barred), "{culprit:?}");
        }
    }
}

#[test]
fn probation_lets_three_trials_through_one_at_a_time_and_then_all() {
    for culprit in CULPRITS {
        let pool = fleet(16, |_| ());
        let mut fixture = culprit.put_on_probation(&pool);
        for _ in 0..3 {
            let trial = culprit.select(&mut fixture).lease();
            fixture.pass(millis(3000));
            assert_eq!(culprit.select(&mut fixture).refusal(), Some(Refusal::Barred));

            drop(trial);
            fixture.pass(millis(2000));
            assert_eq!(
                culprit.select(&mut fixture).refusal(),
                Some(Refusal::Barred),
                "it may yet kill"
            );
            fixture.pass(millis(50));
        }

        let _all: Vec<_> = (0..10).map(|_| culprit.select(&mut fixture).lease()).collect();
        assert_eq!(pool.convicted(), [(culprit.subject(), Probation)]);
        fixture.pass(millis(15_000));
        assert_eq!(
            fixture.tenant_events(),
            [Event::Released { subject: culprit.subject(), manual: false }]
        );
        assert_eq!(pool.convicted(), []);
    }
}

#[test]
fn a_trial_that_is_lost_is_not_sent_again() {
    for culprit in CULPRITS {
        let pool = fleet(16, |_| ());
        let mut fixture = culprit.put_on_probation(&pool);
        let (tenant, label) = culprit.request(&fixture, 0);
        let trial = fixture.send_as(&tenant, &label);
        let retried = trial.retry(Failure::Replayable, &label, fixture.now, &mut fixture.rng);
        assert_eq!(retried.err(), Some(GaveUp::MayBeDeadly));
    }
}

#[test]
fn a_trial_that_kills_is_a_relapse_and_doubles_the_quiet_period() {
    for culprit in CULPRITS {
        let pool = fleet(16, |_| ());
        let mut fixture = culprit.put_on_probation(&pool);
        for (relapses, quiet) in [(1, millis(60_000)), (2, millis(120_000))] {
            let (tenant, label) = culprit.request(&fixture, 5);
            assert_eq!(fixture.kill(&tenant, &label), [culprit.subject()]);

            let case = pool.case(culprit.subject(), fixture.now);
            assert_eq!(case.verdict.unwrap().relapses, relapses);
            assert_eq!(case.improves_at, Some(fixture.now + quiet - RESTART));
            fixture.pass(quiet);
        }
    }
}

#[test]
fn a_request_from_before_the_verdict_is_neither_sent_nor_retried_after_it() {
    for culprit in CULPRITS {
        let pool = fleet(16, |_| ());
        let mut fixture = Fixture::new(&pool, 1);
        let (tenant, label) = culprit.request(&fixture, 0);
        let lease = fixture.select_as(&tenant, &label).lease();
        assert!(pool.adopt(culprit.accused(&pool), false, at(30), 0));

        assert_eq!(lease.check_restraints(&label, fixture.now), Err(Refusal::Barred));
        let retried = lease.retry(Failure::Refused, &label, fixture.now, &mut fixture.rng);
        assert_eq!(retried.err(), Some(GaveUp::Quarantined));
    }
}

#[test]
fn a_release_ends_the_verdict_and_drops_the_evidence() {
    for culprit in CULPRITS {
        let pool = fleet(16, |_| ());
        let mut fixture = culprit.convict(&pool);
        assert!(pool.release(culprit.subject()));
        assert!(!pool.release(culprit.subject()));
        assert!(culprit.select(&mut fixture).served().is_some());

        let case = pool.case(culprit.subject(), fixture.now);
        assert_eq!((case.state, case.evidence.exhibits), (Normal, Vec::new()));
        fixture.tick();
        assert_eq!(fixture.events, [Event::Released { subject: culprit.subject(), manual: true }]);
    }
}

#[test]
fn releasing_a_tenant_releases_its_own_patterns_and_no_verdict_on_all_tenants() {
    for culprit in CULPRITS {
        let pool = fleet(16, |_| ());
        let mut fixture = culprit.convict(&pool);
        let is_its_own = culprit.subject().tenant.is_some();
        assert_eq!(
            pool.release_tenant("t0"),
            Vec::from_iter(is_its_own.then(|| culprit.subject()))
        );
        assert_eq!(culprit.select(&mut fixture).served().is_some(), is_its_own);
    }
}

#[test]
fn a_verdict_is_restored_with_its_evidence_unless_the_config_rules_it_out() {
    for culprit in CULPRITS {
        let before = fleet(16, |_| ());
        let case = before.case(culprit.subject(), culprit.convict(&before).now);
        let restore = |pool: &Pool| {
            let verdict = case.verdict.as_ref().unwrap();
            pool.restore(culprit.accused(pool), verdict, case.evidence.clone(), at(1));
            culprit.select(&mut Fixture::new(pool, 1)).refusal()
        };

        let after = fleet(16, |_| ());
        assert_eq!(restore(&after), Some(Refusal::Barred));
        let restored = after.case(culprit.subject(), at(1));
        assert_eq!((&restored.verdict, &restored.evidence), (&case.verdict, &case.evidence));
        assert_eq!(restored.improves_at, Some(at(31)));

        assert_eq!(restore(&fleet(16, observe)), None);
        assert_eq!(restore(&fleet(16, exempt)), None);
    }
}

#[test]
fn with_a_quarantine_pool_the_requests_go_there_and_are_barred_for_harm_done_there() {
    for culprit in CULPRITS {
        let pool = fleet(16, |spec| spec.quarantine.has_pool = true);
        let mut fixture = culprit.convict(&pool);
        pool.note_harm_in_quarantine_pool(&crash_with("t0", &get(PAGES[0], 0)), fixture.now);
        assert_eq!(culprit.select(&mut fixture).refusal(), Some(Refusal::UseQuarantinePool));

        pool.note_harm_in_quarantine_pool(&crash_with("t0", &get(EXPORT, STRANGER)), fixture.now);
        assert_eq!(culprit.select(&mut fixture).refusal(), Some(Refusal::Barred));
        fixture.pass(millis(4000));
        assert_eq!(culprit.select(&mut fixture).refusal(), Some(Refusal::UseQuarantinePool));
        assert_eq!(
            fixture.events,
            [Event::Barred { subject: culprit.subject(), span: millis(4000) }]
        );
    }
}
