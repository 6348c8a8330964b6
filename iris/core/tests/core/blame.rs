//! From crashes to suspects and verdicts.

use iris_core::{Event, Mode, Probe, Selection, TenantPolicy, TenantState, Withheld};

use crate::fixture::{Fixture, fleet};
use crate::{SelectionExt, millis, pool, tenant};

#[test]
fn a_poison_tenant_is_suspected_tried_and_quarantined_alone() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let bad = tenant(&pool, "bad", 2);
    assert_eq!(fixture.poison_until(&bad, TenantState::Suspect), 2);
    let crashes = 2 + fixture.poison_until(&bad, TenantState::Quarantined);
    assert!((3..=4).contains(&crashes), "{crashes}");
    let about_bad = [
        Event::Suspected { tenant: "bad".into() },
        Event::Quarantined { subject: "bad".into(), manual: false },
    ];
    assert_eq!(fixture.tenant_events(), about_bad);

    let evidence = pool.case(&bad, fixture.now).evidence;
    assert!(evidence.score >= evidence.needed);
    assert_eq!((evidence.exhibits.len(), evidence.absences), (crashes, 0));
    assert!(evidence.exhibits.iter().enumerate().all(|(n, e)| e.was_trial == (n >= 2)));
    assert_eq!(pool.accused().len(), 1);
}

#[test]
fn a_suspect_is_kept_to_its_pin_and_cleared_after_ten_quiet_seconds() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let unlucky = tenant(&pool, "unlucky", 2);
    fixture.poison_until(&unlucky, TenantState::Suspect);
    assert_eq!(fixture.workers_used(&unlucky), unlucky.pins().collect::<Vec<_>>());
    fixture.pass(millis(8000));
    assert_eq!(unlucky.state(), TenantState::Suspect);
    fixture.pass(millis(500));
    assert_eq!((unlucky.state(), unlucky.pins().count()), (TenantState::Normal, 0));
    assert!(fixture.tenant_events().contains(&Event::Cleared { subject: "unlucky".into() }));
}

#[test]
fn a_suspect_leaves_a_pin_that_is_out_of_service_and_overflows_a_full_one() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let unlucky = tenant(&pool, "unlucky", 2);
    fixture.poison_until(&unlucky, TenantState::Suspect);
    let pin = unlucky.pins().next().unwrap();
    pool.workers()[pin].set_drained(true);
    let _line: Vec<_> = (0..20).map(|_| fixture.select(&unlucky).ticket()).collect();
    fixture.tick();
    assert_eq!((unlucky.in_flight(), unlucky.queued()), (13, 7));
    assert!(
        matches!(fixture.select(&unlucky), Selection::To(_)),
        "the line must not hold it to the pin"
    );
}

/// The suspect of a hang repels nobody, so its pin is not among those that a worker counts.
#[test]
fn the_suspect_of_a_hang_can_be_moved_from_its_pin() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 0);
    let bad = tenant(&pool, "bad", 2);
    for (n, worker) in bad.footprint().take(2).enumerate() {
        let tenants = [bad.clone(), tenant(&pool, &format!("witness-{n}"), 8)];
        for tenant in &tenants {
            let lease = fixture.send(tenant);
            fixture.answer(lease, millis(100));
        }
        fixture.pass(millis(2000));
        let _stuck = tenants.each_ref().map(|tenant| fixture.send_to(worker, tenant));
        fixture.pass(millis(2000));
    }
    let pin = bad.pins().next().unwrap();
    pool.workers()[pin].set_drained(true);
    fixture.tick();
    assert!(bad.pins().next().is_some_and(|moved| moved != pin));
}

#[test]
fn a_verdict_is_only_reported_when_observing_or_for_an_exempt_tenant() {
    let cases =
        [(Mode::Observe, true, Withheld::Observing), (Mode::Enforce, false, Withheld::Exempt)];
    for (mode, quarantine, why) in cases {
        let pool = fleet(16, |spec| spec.quarantine.mode = mode);
        let mut fixture = Fixture::new(&pool, 40);
        let bad = pool.tenant("bad", TenantPolicy { quarantine, ..TenantPolicy::new(2) });
        // Unpinned, a quiet tenant keeps to two workers, which might be flaky. A busy one spreads.
        for worker in bad.footprint().cycle().take(16) {
            fixture.poison_at(worker, &bad);
            assert_eq!(bad.pins().count(), 0);
        }
        let reported = [
            Event::Suspected { tenant: "bad".into() },
            Event::Spared { subject: "bad".into(), why },
        ];
        assert_eq!(fixture.tenant_events(), reported);
        assert_eq!(pool.case(&bad, fixture.now).withheld, Some(why));
    }
}

#[test]
fn with_blame_off_crashes_are_reported_and_nobody_is_judged() {
    let pool = fleet(16, |spec| spec.quarantine.mode = Mode::Off);
    let mut fixture = Fixture::new(&pool, 40);
    let bad = tenant(&pool, "bad", 2);
    bad.footprint().cycle().take(16).for_each(|worker| fixture.poison_at(worker, &bad));
    assert_eq!(fixture.events.len(), 16);
    assert_eq!(fixture.tenant_events(), []);
}

#[test]
fn the_only_user_is_never_pinned_or_quarantined() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 0);
    let bad = tenant(&pool, "bad", 2);
    for worker in bad.footprint().cycle().take(32) {
        fixture.poison_at(worker, &bad);
        assert!(bad.state() != TenantState::Quarantined && bad.pins().count() == 0);
    }
}

#[test]
fn a_culprit_over_the_cap_is_spared_only_until_there_is_room() {
    let pool = fleet(16, |spec| spec.quarantine.max_share = 0.0);
    let mut fixture = Fixture::new(&pool, 40);
    let first = tenant(&pool, "first", 2);
    let second = tenant(&pool, "second", 2);
    fixture.poison_until(&first, TenantState::Quarantined);
    (0..10).for_each(|_| _ = fixture.poison(&second));
    assert_eq!(pool.case(&second, fixture.now).withheld, Some(Withheld::Capped));
    assert_eq!(second.pins().count(), 0);

    assert!(pool.release(&first));
    assert_eq!(fixture.poison_until(&second, TenantState::Quarantined), 1);
    assert!(pool.case(&second, fixture.now).evidence.exhibits.len() >= 3);
}

#[test]
fn behind_a_supervisor_a_reset_alone_convicts_if_workers_have_one_slot() {
    let pool = fleet(1, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let bad = tenant(&pool, "bad", 2);
    let convicts = |_: &u32| {
        fixture.serve_bystanders();
        let lease = fixture.send(&bad);
        fixture.reset(lease);
        fixture.pass(millis(1500));
        bad.state() == TenantState::Quarantined
    };
    assert!((1..=8).find(convicts).is_some());
    assert!(pool.workers().iter().all(|worker| worker.in_service()));
}

#[test]
fn behind_a_supervisor_a_tenant_that_resets_its_neighbours_too_is_convicted() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let bad = tenant(&pool, "bad", 2);
    let convicts = |n: &u32| {
        fixture.serve_bystanders();
        let lease = fixture.send(&bad);
        let neighbour = fixture.send_to(lease.worker(), &tenant(&pool, &format!("n{n}"), 8));
        [lease, neighbour].into_iter().for_each(|lease| fixture.reset(lease));
        fixture.pass(millis(1500));
        bad.state() == TenantState::Quarantined
    };
    assert!((1..=8).find(convicts).is_some());
    assert_eq!(pool.accused().len(), 1);
}

#[test]
fn a_drained_worker_gets_nothing_new_and_its_end_is_nobodys_fault() {
    let pool = pool(1, 2, Some(16));
    let mut fixture = Fixture::new(&pool, 0);
    let acme = tenant(&pool, "acme", 2);
    let lease = fixture.send_to(0, &acme);
    pool.workers()[0].set_drained(true);
    assert_eq!((fixture.workers_used(&acme), acme.footprint().len()), (vec![1], 2));
    fixture.reset(lease);
    fixture.probe(0, Probe::Refused);
    fixture.pass(millis(1000));
    assert_eq!(fixture.events, []);
}

#[test]
fn a_worker_that_dies_of_its_first_request_after_a_quick_restart_has_crashed_again() {
    let pool = pool(1, 1, Some(16));
    let mut fixture = Fixture::new(&pool, 0);
    let bad = tenant(&pool, "bad", 1);
    (0..5).for_each(|_| fixture.poison_at(0, &bad));
    assert_eq!(pool.case(&bad, fixture.now).evidence.exhibits.len(), 5);
}
