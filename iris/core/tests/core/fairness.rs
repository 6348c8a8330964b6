//! Costly requests leave room for cheap ones, of other tenants and of their own.

use std::sync::Arc;
use std::task::Waker;

use iris_core::{Lease, Pool, PoolTenant, Refusal, RequestLabel, Selection};

use crate::fixture::Fixture;
use crate::{SelectionExt, get, millis, pool, tenant};

fn page() -> RequestLabel {
    get("/page", 1)
}

fn report() -> RequestLabel {
    get("/report", 1)
}

/// Teaches the pool that the tenant's pages take 50 ms and its reports 2 s.
fn warm_up(fixture: &mut Fixture<'_>, tenant: &Arc<PoolTenant>) {
    for (label, takes) in [(page(), 50), (report(), 2000)] {
        let lease = fixture.send_as(tenant, &label);
        fixture.answer(lease, millis(takes));
    }
}

fn fill<'a>(
    fixture: &mut Fixture<'a>,
    tenant: &Arc<PoolTenant>,
    label: &RequestLabel,
) -> Vec<Lease<'a>> {
    std::iter::from_fn(|| fixture.select_as(tenant, label).served()).collect()
}

fn with_tenants<const N: usize>(pool: &Pool) -> (Fixture<'_>, [Arc<PoolTenant>; N]) {
    let mut fixture = Fixture::new(pool, 0);
    let tenants = std::array::from_fn(|n| tenant(pool, &format!("t{n}"), pool.workers().len()));
    tenants.iter().for_each(|tenant| warm_up(&mut fixture, tenant));
    (fixture, tenants)
}

#[test]
fn costly_requests_never_take_the_last_slot_of_a_footprint() {
    for (capacity, most) in [(1, 1), (2, 3), (4, 6), (16, 24)] {
        let pool = pool(1, 2, Some(capacity));
        let (mut fixture, [hog, other]) = with_tenants(&pool);
        let reports = fill(&mut fixture, &hog, &report());
        assert_eq!(reports.len(), most, "of twice {capacity}");

        let _waiting = fixture.select_as(&hog, &report()).ticket();
        for tenant in [&hog, &other] {
            assert!(fixture.select_as(tenant, &page()).served().is_some(), "at {capacity}");
        }
    }
}

#[test]
fn a_pattern_that_has_never_been_answered_is_taken_to_be_costly() {
    let pool = pool(1, 2, Some(1));
    let (mut fixture, [acme, _]) = with_tenants(&pool);
    assert_eq!(fill(&mut fixture, &acme, &get("/new", 1)).len(), 1);
    assert_eq!(fill(&mut fixture, &acme, &page()).len(), 2);
}

#[test]
fn where_all_requests_are_slow_none_is_costly() {
    let pool = pool(1, 2, Some(1));
    let mut fixture = Fixture::new(&pool, 2);
    let tenants = fixture.bystanders.clone();
    for tenant in &tenants {
        let lease = fixture.send_as(tenant, &report());
        fixture.answer(lease, millis(2000));
    }
    assert_eq!(fill(&mut fixture, &tenants[0], &report()).len(), 2);
}

#[test]
fn quick_requests_cannot_hide_slow_ones_of_the_same_pattern() {
    let pool = pool(1, 2, Some(1));
    let (mut fixture, [hog, _]) = with_tenants(&pool);
    for _ in 0..10 {
        let lease = fixture.send_as(&hog, &report());
        fixture.answer(lease, millis(5));
    }
    assert_eq!(fill(&mut fixture, &hog, &report()).len(), 1);
}

/// Keeps two requests of each kind waiting for one slot. Returns the share of its time that the first got.
fn share_of_first(
    fixture: &mut Fixture<'_>,
    kinds: [(&Arc<PoolTenant>, RequestLabel, u64); 2],
) -> f64 {
    let mut waiting = Vec::new();
    let mut spent = [0, 0];
    let mut running = (0, fixture.select_as(kinds[0].0, &kinds[0].1).lease());
    while spent[0] + spent[1] < 100_000 {
        for (kind, (tenant, label, _)) in kinds.iter().enumerate() {
            while waiting.iter().filter(|&&(own, _)| own == kind).count() < 2 {
                waiting.push((kind, fixture.select_as(tenant, label).ticket()));
            }
        }

        let (kind, mut lease) = running;
        lease.sent(fixture.now, true, &kinds[kind].1);
        fixture.answer(lease, millis(kinds[kind].2));
        spent[kind] += kinds[kind].2;
        let next = waiting.iter().position(|(_, ticket)| ticket.is_granted(Waker::noop())).unwrap();
        let (kind, ticket) = waiting.remove(next);
        running = (kind, ticket.redeem().unwrap());
    }
    spent[0] as f64 / (spent[0] + spent[1]) as f64
}

#[test]
fn a_single_slot_is_shared_by_time_between_tenants_and_between_patterns() {
    for cheap_tenant in [0, 1] {
        let pool = pool(1, 1, Some(1));
        let (mut fixture, tenants) = with_tenants::<2>(&pool);
        let kinds = [(&tenants[0], report(), 2000), (&tenants[cheap_tenant], page(), 50)];
        let share = share_of_first(&mut fixture, kinds);
        assert!((0.4..0.6).contains(&share), "the reports had {share}");
    }
}

#[test]
fn a_full_line_refuses_its_flooded_pattern_and_takes_the_others() {
    let pool = pool(1, 1, Some(1));
    let (mut fixture, [acme]) = with_tenants(&pool);
    let _held = fixture.send_as(&acme, &report());
    let _line: Vec<_> = (0..512).map(|_| fixture.select_as(&acme, &report()).ticket()).collect();
    assert_eq!(fixture.select_as(&acme, &report()).refusal(), Some(Refusal::OverShare));
    assert!(matches!(fixture.select_as(&acme, &page()), Selection::Wait(_)));
    assert_eq!(pool.queues(), [("t0".into(), 512)]);
}

#[test]
fn the_costliest_patterns_are_listed_by_the_slots_that_they_held() {
    let pool = pool(1, 1, Some(8));
    let (mut fixture, [acme]) = with_tenants(&pool);
    fixture.pass(millis(20_000));
    let held = [report(), report(), page()].map(|label| fixture.send_as(&acme, &label));
    fixture.pass(millis(5000));
    drop(held);

    let costs = pool.costliest_patterns(fixture.now, 5);
    let rows: Vec<_> =
        costs.iter().map(|cost| (cost.pattern.as_str(), cost.slots, cost.mean)).collect();
    assert_eq!(rows, [("GET /report", 1.0, millis(5000)), ("GET /page", 0.5, millis(5000))]);
}

#[test]
fn costly_requests_get_their_share_of_slots_that_cheap_ones_would_fill() {
    let pool = pool(1, 1, Some(4));
    let (mut fixture, [slow, quick]) = with_tenants(&pool);
    let mut pages = fill(&mut fixture, &quick, &page());
    let _more_pages: Vec<_> = (0..4).map(|_| fixture.select_as(&quick, &page()).ticket()).collect();
    let _reports: Vec<_> = (0..4).map(|_| fixture.select_as(&slow, &report()).ticket()).collect();
    pages.clear();
    assert_eq!((slow.in_flight(), quick.in_flight()), (2, 2));
}

#[test]
fn a_new_tenant_is_judged_by_what_its_patterns_have_cost_others() {
    let pool = pool(1, 2, Some(1));
    let (mut fixture, [_]) = with_tenants(&pool);
    let newcomer = tenant(&pool, "newcomer", 2);
    assert_eq!(fill(&mut fixture, &newcomer, &page()).len(), 2);
    assert_eq!(fill(&mut fixture, &newcomer, &report()).len(), 1);
}
