//! What follows a verdict or an operator's order.

use std::sync::Arc;
use std::time::Duration;

use iris_core::TenantState::{Normal, Probation, Quarantined};
use iris_core::{
    Event, Evidence, Failure, GaveUp, Mode, Pool, PoolTenant, Probe, Refusal, TenantPolicy, Verdict,
};

use crate::bench::{Bench, RESTART, fleet};
use crate::{Routed, millis, tenant};

fn convicted(pool: &Pool) -> (Bench<'_>, Arc<PoolTenant>) {
    let mut bench = Bench::new(pool, 40);
    let bad = tenant(pool, "bad", 2);
    bench.poison_until(&bad, Quarantined);
    bench.events.clear();
    (bench, bad)
}

/// The seconds for which the tenant's standing stays as it is, if it does nothing.
fn seconds_left(bench: &mut Bench<'_>, tenant: &PoolTenant) -> f32 {
    let start = bench.now;
    let state = tenant.state();
    let end = bench.pool.case(tenant, start).improves_at.unwrap();
    bench.pass(end.since(start) - millis(1));
    assert_eq!(tenant.state(), state);
    bench.pass(millis(1));
    assert_ne!(tenant.state(), state);
    end.since(start).as_secs_f32()
}

#[test]
fn quarantine_is_the_first_worker_of_the_footprint_with_no_retry_and_no_way_out() {
    let pool = fleet(16, |_| ());
    let (mut bench, bad) = convicted(&pool);
    let cell = pool.placement().footprint("bad", 2)[0];
    assert_eq!(bench.workers_used(&bad), [cell]);
    let retried = bench.send(&bad).retry(Failure::Unsent, bench.now, &mut bench.rng);
    assert_eq!(retried.err(), Some(GaveUp::Quarantined));
    let _held = crate::fill(&pool, &bad);
    assert_eq!(bad.in_flight(), pool.workers()[cell].requests());
    bench.probe(cell, Probe::Refused);
    assert_eq!(bench.select(&bad).refusal(), Some(Refusal::NoLiveWorker));
}

#[test]
fn others_avoid_that_worker_while_they_have_another() {
    let pool = crate::pool(1, 2, None);
    let mut bench = Bench::new(&pool, 0);
    let bad = tenant(&pool, "bad", 2);
    pool.quarantine(&bad, None);
    let cell = bad.pins().next().unwrap();
    let other = tenant(&pool, "other", 2);
    assert_eq!(bench.workers_used(&other), [1 - cell]);
    pool.workers()[1 - cell].set_drained(true);
    assert_eq!(bench.workers_used(&other), [cell]);
    pool.workers()[1 - cell].set_drained(false);
    pool.release(&bad);
    assert_eq!(bench.workers_used(&other), [0, 1]);
}

#[test]
fn each_harm_in_quarantine_bars_for_twice_as_long_up_to_a_limit() {
    let pool = fleet(16, |_| ());
    let (mut bench, bad) = convicted(&pool);
    for span in [4, 8, 16, 32, 64, 128, 256, 256].map(Duration::from_secs) {
        bench.poison(&bad);
        bench.pass(span - RESTART - millis(1));
        assert_eq!(bench.select(&bad).refusal(), Some(Refusal::Barred));
        bench.pass(millis(1));
        assert_eq!(bench.rulings(), [Event::Barred { tenant: "bad".into(), span }]);
    }
}

#[test]
fn a_quiet_spell_leads_to_probation_and_then_to_release() {
    let pool = fleet(16, |_| ());
    let (mut bench, bad) = convicted(&pool);
    assert_eq!(seconds_left(&mut bench, &bad), 30.0 - RESTART.as_secs_f32());
    assert_eq!((bad.state(), bench.workers_used(&bad).len()), (Probation, 2));
    assert_eq!(seconds_left(&mut bench, &bad), 30.0);
    let tenant = bad.name().clone();
    let steps =
        [Event::Probation { tenant: tenant.clone() }, Event::Released { tenant, manual: false }];
    assert_eq!(bench.rulings(), steps);
    assert!(bad.state() == Normal && pool.accused().is_empty());
    bench.pass(Duration::from_secs(3601));
    assert_eq!(Arc::strong_count(&bad), 1, "the pool has let go of it");
}

#[test]
fn a_relapse_on_probation_is_quick_and_doubles_the_quiet_spell() {
    let pool = fleet(16, |_| ());
    let (mut bench, bad) = convicted(&pool);
    for (relapses, quiet) in [(1, 60.0), (2, 120.0)] {
        seconds_left(&mut bench, &bad);
        assert!(bench.poison_until(&bad, Quarantined) <= 3);
        let case = pool.case(&bad, bench.now);
        assert_eq!(case.verdict.unwrap().relapses, relapses);
        assert_eq!((case.improves_at.unwrap().since(bench.now) + RESTART).as_secs_f32(), quiet);
    }
}

#[test]
fn a_served_sentence_is_remembered_even_if_a_release_finds_no_case() {
    let pool = fleet(16, |_| ());
    let (mut bench, bad) = convicted(&pool);
    bench.pass(Duration::from_secs(60));
    assert!(!pool.release(&bad));
    bench.poison_until(&bad, Quarantined);
    assert_eq!(pool.case(&bad, bench.now).verdict.unwrap().relapses, 1);
}

#[test]
fn a_release_lifts_the_bar_and_drops_the_evidence() {
    let pool = fleet(16, |_| ());
    let (mut bench, bad) = convicted(&pool);
    bench.poison(&bad);
    assert!(pool.release(&bad));
    assert_eq!(bench.workers_used(&bad).len(), 2);
    let case = pool.case(&bad, bench.now);
    assert_eq!((case.state, case.verdict, case.evidence.exhibits), (Normal, None, Vec::new()));
    bench.tick();
    assert_eq!(bench.events.last(), Some(&Event::Released { tenant: "bad".into(), manual: true }));
}

#[test]
fn a_manual_quarantine_holds_in_any_mode_until_it_expires_and_has_no_probation() {
    let pool = fleet(16, |spec| spec.quarantine.mode = Mode::Off);
    let mut bench = Bench::new(&pool, 0);
    let exempt = pool.tenant("exempt", TenantPolicy { quarantine: false, ..TenantPolicy::new(2) });
    pool.quarantine(&exempt, Some(bench.now + millis(5000)));
    pool.quarantine(&tenant(&pool, "for-good", 2), None);
    assert_eq!(bench.workers_used(&exempt).len(), 1);
    assert_eq!((seconds_left(&mut bench, &exempt), exempt.state()), (5.0, Normal));
    bench.now = bench.now + Duration::from_secs(1_000_000);
    bench.tick();
    assert_eq!(tenant(&pool, "for-good", 2).state(), Quarantined, "though nobody held its state");
}

#[test]
fn a_restored_verdict_has_the_same_worker_and_evidence() {
    let before = fleet(16, |_| ());
    let after = fleet(16, |_| ());
    let (bench, bad) = convicted(&before);
    let case = before.case(&bad, bench.now);
    let mut bench = Bench::new(&after, 0);
    let again = tenant(&after, "bad", 2);
    after.restore(&again, case.verdict.as_ref().unwrap(), case.evidence.clone(), bench.now);
    assert_eq!(bench.workers_used(&again), bad.pins().collect::<Vec<_>>());
    let restored = after.case(&again, bench.now);
    assert_eq!((restored.verdict, restored.evidence), (case.verdict, case.evidence));
    assert_eq!(seconds_left(&mut bench, &again), 30.0);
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
        let verdict = Verdict { manual, on_probation: !manual, expires: None, relapses: 0 };
        pool.restore(&bad, &verdict, Evidence::default(), crate::at(0));
        assert_eq!(bad.state(), state);
    }
}

#[test]
fn with_a_quarantine_pool_the_tenant_goes_there_and_barred_for_harm_done_there() {
    let pool = fleet(16, |spec| spec.quarantine.has_pool = true);
    let (mut bench, bad) = convicted(&pool);
    assert_eq!(
        (bench.select(&bad).refusal(), bad.pins().count()),
        (Some(Refusal::UseQuarantinePool), 0)
    );
    for name in ["bad", "t0"] {
        pool.note_harm_in_quarantine_pool(name, bench.now);
    }
    assert_eq!(bench.select(&bad).refusal(), Some(Refusal::Barred));
    bench.pass(millis(4000));
    assert_eq!(bench.select(&bad).refusal(), Some(Refusal::UseQuarantinePool));
    assert_eq!(bench.rulings(), [Event::Barred { tenant: "bad".into(), span: millis(4000) }]);
    assert_eq!(seconds_left(&mut bench, &bad), 30.0);
    assert!(bench.select(&bad).served().is_some());
}

#[test]
fn an_adopted_verdict_makes_no_event_only_grows_and_yields_to_orders_and_the_mode() {
    let pool = fleet(16, |_| ());
    let mut bench = Bench::new(&pool, 0);
    let bad = tenant(&pool, "bad", 2);
    let start = bench.now;
    assert!(pool.adopt(&bad, false, start + millis(5000), 0));
    assert!(!pool.adopt(&bad, false, start + millis(9000), 0));
    assert!(!pool.adopt(&bad, false, start + millis(7000), 0));
    assert_eq!(seconds_left(&mut bench, &bad), 9.0);
    assert_eq!(bench.events, [Event::Probation { tenant: "bad".into() }]);

    assert!(pool.adopt(&bad, true, bench.now + millis(2000), 0));
    assert!(!pool.adopt(&bad, false, bench.now + millis(9000), 0));
    assert_eq!((seconds_left(&mut bench, &bad), bad.state()), (2.0, Normal));

    let observing = fleet(16, |spec| spec.quarantine.mode = Mode::Observe);
    let bad = tenant(&observing, "bad", 2);
    assert!(!observing.adopt(&bad, false, start + millis(5000), 0));
    assert!(observing.adopt(&bad, true, start + millis(5000), 0));
}
