//! Footprints that grow and shrink.

use std::sync::Arc;

use iris_core::{Event, Pool, PoolTenant, Probe, Selection, Strategy, TenantState};

use crate::fixture::{Fixture, fleet};
use crate::{NO_LABEL, SelectionExt, fill, millis, spec, tenant};

/// Sends `count` requests at once, each second, and answers them a second later, so that the tenant
/// needs `count` slots. Those that find none are shed.
fn load(
    fixture: &mut Fixture<'_>,
    tenant: &Arc<PoolTenant>,
    count: usize,
    seconds: u32,
    is_good: bool,
) {
    for _ in 0..seconds {
        let mut held = Vec::new();
        for _ in 0..count {
            match fixture.select(tenant) {
                Selection::Wait(ticket) => assert!(ticket.redeem().is_err()),
                selection => held.extend(selection.served()),
            }
        }
        for lease in &mut held {
            lease.sent(fixture.now, true, NO_LABEL);
        }
        fixture.pass(millis(1000));
        held.iter_mut().for_each(|lease| lease.answered(fixture.now, is_good));
    }
}

/// With four slots a worker, its footprint has 32, and 64 at its cap.
fn size_after(pool: &Pool, count: usize, is_good: bool) -> usize {
    let big = tenant(pool, "big", 2);
    load(&mut Fixture::new(pool, 0), &big, count, 20, is_good);
    big.footprint().len()
}

#[test]
fn a_tenant_grows_by_the_next_rank_of_every_layer_and_shrinks_slowly() {
    let pool = fleet(4, |_| ());
    let mut fixture = Fixture::new(&pool, 0);
    let big = tenant(&pool, "big", 2);
    load(&mut fixture, &big, 60, 3, true);
    assert_eq!(fixture.tenant_events(), []);
    load(&mut fixture, &big, 60, 30, true);
    let resized = |from, to| Event::Resized { tenant: "big".into(), from, to };
    assert_eq!(fixture.tenant_events(), [resized(8, 12), resized(12, 16)]);
    assert_eq!(big.footprint().collect::<Vec<_>>(), pool.placement().footprint("big", 4));

    load(&mut fixture, &big, 4, 14, true);
    assert_eq!(fixture.tenant_events(), []);
    load(&mut fixture, &big, 4, 60, true);
    assert_eq!(fixture.tenant_events(), [resized(16, 12), resized(12, 8)]);
    // An idle worker remembers its last requests for a minute.
    fixture.pass(millis(61_000));
    assert_eq!(Arc::strong_count(&big), 1, "the pool has let go of it");
}

#[test]
fn a_tenant_grows_no_more_than_it_needs() {
    assert_eq!([32, 40].map(|count| size_after(&fleet(4, |_| ()), count, true)), [8, 12]);
}

#[test]
fn a_tenant_does_not_grow_if_its_requests_fail_or_the_cap_could_not_hold_them() {
    assert_eq!(size_after(&fleet(4, |_| ()), 60, false), 8);
    assert_eq!(size_after(&fleet(4, |_| ()), 100, true), 8);
}

#[test]
fn growth_stops_at_the_factor_and_at_half_a_layer() {
    assert_eq!(size_after(&fleet(4, |spec| spec.growth.factor = 1), 40, true), 8);
    assert_eq!(size_after(&fleet(4, |spec| spec.strategy = Strategy::Partition), 40, true), 8);
    for (layer_size, cap) in [(4, 8), (6, 12), (32, 16)] {
        // Strict mode leaves half of every worker unused, so it is still short of slots at its cap.
        let mut spec = spec(4, layer_size, Some(4));
        spec.admission.strict = true;
        let pool = Pool::new("seed", &spec);
        assert_eq!(size_after(&pool, cap * 3, true), cap, "in layers of {layer_size}");
    }
}

#[test]
fn a_tenant_does_not_grow_in_a_busy_pool() {
    let pool = fleet(4, |_| ());
    let mut fixture = Fixture::new(&pool, 0);
    let big = tenant(&pool, "big", 2);
    let mut others = fill(&pool, &tenant(&pool, "everywhere", 8));
    others.retain(|lease| big.footprint().all(|own| own != lease.worker()));
    load(&mut fixture, &big, 40, 20, true);
    assert_eq!(big.footprint().len(), 8);
    drop(others);
    load(&mut fixture, &big, 40, 4, true);
    assert_eq!(big.footprint().len(), 12);
}

#[test]
fn nobody_grows_for_thirty_seconds_after_a_crash() {
    let pool = fleet(4, |_| ());
    let mut fixture = Fixture::new(&pool, 0);
    let big = tenant(&pool, "big", 2);
    let elsewhere = (0..32).find(|w| !pool.placement().footprint("big", 4).contains(w)).unwrap();
    let lease = fixture.send_to(elsewhere, &tenant(&pool, "everywhere", 8));
    fixture.reset(lease);
    fixture.probe(elsewhere, Probe::Refused);
    load(&mut fixture, &big, 40, 30, true);
    assert_eq!(big.footprint().len(), 8);
    load(&mut fixture, &big, 40, 4, true);
    assert_eq!(big.footprint().len(), 12);
}

#[test]
fn quarantine_takes_growth_back() {
    let pool = fleet(4, |_| ());
    let mut fixture = Fixture::new(&pool, 0);
    let big = tenant(&pool, "big", 2);
    load(&mut fixture, &big, 60, 10, true);
    assert_eq!(big.footprint().len(), 16);
    pool.quarantine(&big, None);
    fixture.pass(millis(1000));
    assert_eq!(big.footprint().len(), 8);
}

#[test]
fn a_suspect_does_not_shrink_away_from_its_pin() {
    let pool = fleet(4, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let big = tenant(&pool, "big", 2);
    load(&mut fixture, &big, 40, 10, true);
    fixture.pass(millis(5000));
    fixture.poison_until(&big, TenantState::Suspect);
    let drain =
        |drained| big.footprint().take(8).for_each(|w| pool.workers()[w].set_drained(drained));
    drain(true);
    fixture.tick();
    drain(false);
    while big.state() == TenantState::Suspect {
        assert!(big.pins().all(|pin| big.footprint().skip(8).any(|worker| worker == pin)));
        fixture.pass(millis(500));
    }
    fixture.pass(millis(1000));
    assert_eq!(big.footprint().len(), 8, "it was due to shrink meanwhile");
}
