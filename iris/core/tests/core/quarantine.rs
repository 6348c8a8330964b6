//! What follows a verdict or an operator's command.

use std::sync::Arc;
use std::time::Duration;

use iris_core::TenantState::{Normal, Probation, Quarantined};
use iris_core::{
    Event, Evidence, Failure, GaveUp, Mode, Pool, PoolTenant, Probe, Refusal, TenantPolicy, Verdict,
};

use crate::fixture::{Fixture, RESTART, fleet};
use crate::{NO_LABEL, SelectionExt, millis, tenant};

fn convicted(pool: &Pool) -> (Fixture<'_>, Arc<PoolTenant>) {
    let mut fixture = Fixture::new(pool, 40);
    let bad = tenant(pool, "bad", 2);
    fixture.poison_until(&bad, Quarantined);
    fixture.events.clear();
    (fixture, bad)
}

/// The seconds for which the tenant's state stays as it is, if it does nothing.
fn seconds_left(fixture: &mut Fixture<'_>, tenant: &Arc<PoolTenant>) -> f32 {
    let start = fixture.now;
    let state = tenant.state();
    let end = fixture.pool.case(tenant, start).improves_at.unwrap();
    fixture.pass(end.since(start) - millis(1));
    assert_eq!(tenant.state(), state);
    fixture.pass(millis(1));
    assert_ne!(tenant.state(), state);
    end.since(start).as_secs_f32()
}

#[test]
fn quarantine_is_the_first_worker_of_the_footprint_with_no_retry_and_no_way_out() {
    let pool = fleet(16, |_| ());
    let (mut fixture, bad) = convicted(&pool);
    let pin = pool.placement().footprint("bad", 2)[0];
    assert_eq!(fixture.workers_used(&bad), [pin]);
    let retried =
        fixture.send(&bad).retry(Failure::Unsent, NO_LABEL, fixture.now, &mut fixture.rng);
    assert_eq!(retried.err(), Some(GaveUp::Quarantined));
    let _held = crate::fill(&pool, &bad);
    assert_eq!(bad.in_flight(), pool.workers()[pin].requests());
    fixture.probe(pin, Probe::Refused);
    assert_eq!(fixture.select(&bad).refusal(), Some(Refusal::NoLiveWorker));
}

#[test]
fn others_avoid_that_worker_while_they_have_another() {
    let pool = crate::pool(1, 2, None);
    let mut fixture = Fixture::new(&pool, 0);
    let bad = tenant(&pool, "bad", 2);
    pool.quarantine(&bad, None);
    let pin = bad.pins().next().unwrap();
    let other = tenant(&pool, "other", 2);
    assert_eq!(fixture.workers_used(&other), [1 - pin]);
    pool.workers()[1 - pin].set_drained(true);
    assert_eq!(fixture.workers_used(&other), [pin]);
    pool.workers()[1 - pin].set_drained(false);
    pool.release(&bad);
    assert_eq!(fixture.workers_used(&other), [0, 1]);
}

#[test]
fn each_harm_in_quarantine_bars_for_twice_as_long_up_to_a_limit() {
    let pool = fleet(16, |_| ());
    let (mut fixture, bad) = convicted(&pool);
    for span in [4, 8, 16, 32, 64, 128, 256, 256].map(Duration::from_secs) {
        fixture.poison(&bad);
        fixture.pass(span - RESTART - millis(1));
        assert_eq!(fixture.select(&bad).refusal(), Some(Refusal::Barred));
        fixture.pass(millis(1));
        assert_eq!(fixture.tenant_events(), [Event::Barred { subject: "bad".into(), span }]);
    }
}

#[test]
fn a_quiet_period_leads_to_probation_and_then_to_release() {
    let pool = fleet(16, |_| ());
    let (mut fixture, bad) = convicted(&pool);
    assert_eq!(seconds_left(&mut fixture, &bad), 30.0 - RESTART.as_secs_f32());
    assert_eq!((bad.state(), fixture.workers_used(&bad).len()), (Probation, 2));
    assert_eq!(seconds_left(&mut fixture, &bad), 30.0);
    let steps = [
        Event::Probation { subject: "bad".into() },
        Event::Released { subject: "bad".into(), manual: false },
    ];
    assert_eq!(fixture.tenant_events(), steps);
    assert!(bad.state() == Normal && pool.accused().is_empty());
    fixture.pass(Duration::from_secs(3601));
    assert_eq!(Arc::strong_count(&bad), 1, "the pool has let go of it");
}

#[test]
fn a_relapse_on_probation_is_quick_and_doubles_the_quiet_period() {
    let pool = fleet(16, |_| ());
    let (mut fixture, bad) = convicted(&pool);
    for (relapses, quiet) in [(1, 60.0), (2, 120.0)] {
        seconds_left(&mut fixture, &bad);
        assert!(fixture.poison_until(&bad, Quarantined) <= 3);
        let case = pool.case(&bad, fixture.now);
        assert_eq!(case.verdict.unwrap().relapses, relapses);
        assert_eq!((case.improves_at.unwrap().since(fixture.now) + RESTART).as_secs_f32(), quiet);
    }
}

#[test]
fn an_expired_verdict_is_remembered_even_if_a_release_finds_no_case() {
    let pool = fleet(16, |_| ());
    let (mut fixture, bad) = convicted(&pool);
    fixture.pass(Duration::from_secs(60));
    assert!(!pool.release(&bad));
    fixture.poison_until(&bad, Quarantined);
    assert_eq!(pool.case(&bad, fixture.now).verdict.unwrap().relapses, 1);
}

#[test]
fn a_release_lifts_the_bar_and_drops_the_evidence() {
    let pool = fleet(16, |_| ());
    let (mut fixture, bad) = convicted(&pool);
    fixture.poison(&bad);
    assert!(pool.release(&bad));
    assert_eq!(fixture.workers_used(&bad).len(), 2);
    let case = pool.case(&bad, fixture.now);
    assert_eq!((case.state, case.verdict, case.evidence.exhibits), (Normal, None, Vec::new()));
    fixture.tick();
    assert_eq!(
        fixture.events.last(),
        Some(&Event::Released { subject: "bad".into(), manual: true })
    );
}

#[test]
fn a_manual_quarantine_holds_in_any_mode_until_it_expires_and_has_no_probation() {
    let pool = fleet(16, |spec| spec.quarantine.mode = Mode::Off);
    let mut fixture = Fixture::new(&pool, 0);
    let exempt = pool.tenant("exempt", TenantPolicy { quarantine: false, ..TenantPolicy::new(2) });
    pool.quarantine(&exempt, Some(fixture.now + millis(5000)));
    pool.quarantine(&tenant(&pool, "for-good", 2), None);
    assert_eq!(fixture.workers_used(&exempt).len(), 1);
    assert_eq!((seconds_left(&mut fixture, &exempt), exempt.state()), (5.0, Normal));
    fixture.now = fixture.now + Duration::from_secs(1_000_000);
    fixture.tick();
    assert_eq!(tenant(&pool, "for-good", 2).state(), Quarantined, "though nobody held its state");
}

#[test]
fn a_restored_verdict_has_the_same_worker_and_evidence() {
    let before = fleet(16, |_| ());
    let after = fleet(16, |_| ());
    let (fixture, bad) = convicted(&before);
    let case = before.case(&bad, fixture.now);
    let mut fixture = Fixture::new(&after, 0);
    let again = tenant(&after, "bad", 2);
    after.restore(&again, case.verdict.as_ref().unwrap(), case.evidence.clone(), fixture.now);
    assert_eq!(fixture.workers_used(&again), bad.pins().collect::<Vec<_>>());
    let restored = after.case(&again, fixture.now);
    assert_eq!((restored.verdict, restored.evidence), (case.verdict, case.evidence));
    assert_eq!(seconds_left(&mut fixture, &again), 30.0);
}

#[test]
fn only_a_manual_verdict_is_restored_against_the_config() {
    let cases = [
        (Mode::Enforce, true, false, Probation),
        (Mode::Observe, true, false, Normal),
        (Mode::Off, true, false, Normal),
        (Mode::Enforce, false, false, Normal),
        (Mode::Off, false, true, Quarantined),
    ];
    for (mode, quarantine, manual, state) in cases {
        let pool = fleet(16, |spec| spec.quarantine.mode = mode);
        let bad = pool.tenant("bad", TenantPolicy { quarantine, ..TenantPolicy::new(2) });
        let verdict = Verdict {
            manual,
            on_probation: !manual,
            since: crate::at(0),
            expires: None,
            relapses: 0,
        };
        pool.restore(&bad, &verdict, Evidence::default(), crate::at(0));
        assert_eq!(bad.state(), state);
    }
}

#[test]
fn with_a_quarantine_pool_the_tenant_goes_there_and_barred_for_harm_done_there() {
    let pool = fleet(16, |spec| spec.quarantine.has_pool = true);
    let (mut fixture, bad) = convicted(&pool);
    assert_eq!(
        (fixture.select(&bad).refusal(), bad.pins().count()),
        (Some(Refusal::UseQuarantinePool), 0)
    );
    for name in ["bad", "t0"] {
        pool.note_harm_in_quarantine_pool(&crate::crash_with(name, NO_LABEL), fixture.now);
    }
    assert_eq!(fixture.select(&bad).refusal(), Some(Refusal::Barred));
    fixture.pass(millis(4000));
    assert_eq!(fixture.select(&bad).refusal(), Some(Refusal::UseQuarantinePool));
    assert_eq!(
        fixture.tenant_events(),
        [Event::Barred { subject: "bad".into(), span: millis(4000) }]
    );
    assert_eq!(seconds_left(&mut fixture, &bad), 30.0);
    assert!(fixture.select(&bad).served().is_some());
}

#[test]
fn an_adopted_verdict_makes_no_event_only_grows_and_yields_to_manual_ones_and_the_mode() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 0);
    let bad = tenant(&pool, "bad", 2);
    let start = fixture.now;
    assert!(pool.adopt(&bad, false, start + millis(5000), 0));
    assert!(!pool.adopt(&bad, false, start + millis(9000), 0));
    assert!(!pool.adopt(&bad, false, start + millis(7000), 0));
    assert_eq!(seconds_left(&mut fixture, &bad), 9.0);
    assert_eq!(fixture.events, [Event::Probation { subject: "bad".into() }]);

    assert!(pool.adopt(&bad, true, fixture.now + millis(2000), 0));
    assert!(!pool.adopt(&bad, false, fixture.now + millis(9000), 0));
    assert_eq!((seconds_left(&mut fixture, &bad), bad.state()), (2.0, Normal));

    let observing = fleet(16, |spec| spec.quarantine.mode = Mode::Observe);
    let bad = tenant(&observing, "bad", 2);
    assert!(!observing.adopt(&bad, false, start + millis(5000), 0));
    assert!(observing.adopt(&bad, true, start + millis(5000), 0));
}
