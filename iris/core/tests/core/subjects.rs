//! A verdict names the narrowest subject that explains the harm, and restrains nothing else.

use std::sync::Arc;

use iris_core::{
    Failure, Pattern, PoolTenant, Refusal, RequestLabel, Subject, SubjectKind, TenantState,
};

use crate::fixture::{Fixture, PAGES, fleet};
use crate::{SelectionExt, client, get, millis};

const EXPORT: &str = "/reports/7/export";
const STRANGER: u8 = 200;

fn pattern_of(tenant: Option<&str>, path: &str) -> Subject {
    Subject {
        tenant: tenant.map(Arc::from),
        pattern: Some(Pattern::new("GET", path)),
        client: None,
    }
}

fn is_refused(fixture: &mut Fixture<'_>, tenant: &Arc<PoolTenant>, label: RequestLabel) -> bool {
    let refusal = fixture.select_as(tenant, &label).refusal();
    assert!(matches!(refusal, None | Some(Refusal::Barred)), "{refusal:?}");
    refusal.is_some()
}

#[track_caller]
fn assert_only_convict(fixture: &Fixture<'_>, subject: Subject) {
    assert_eq!(fixture.pool.convicted(), [(subject, TenantState::Quarantined)]);
    assert!(fixture.pool.accused().is_empty());
}

#[test]
fn one_tenants_deadly_endpoint_costs_it_only_that_endpoint() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let tenants = fixture.bystanders.clone();
    let (subject, crashes) =
        fixture.kill_until_verdict(|n| (tenants[0].clone(), get(EXPORT, n as u8 % 3)));
    assert_eq!(subject.to_string(), "pattern GET /reports/*/export of tenant t0");
    assert_eq!(crashes, 3);
    assert_only_convict(&fixture, subject.clone());

    assert!(is_refused(&mut fixture, &tenants[0], get("/reports/8/export", 99)));
    assert!(!is_refused(&mut fixture, &tenants[0], get("/reports/7/view", 0)));
    assert!(!is_refused(&mut fixture, &tenants[1], get(EXPORT, 0)));

    let evidence = pool.case(subject, fixture.now).evidence;
    assert!(evidence.score >= evidence.needed);
    let labels: Vec<_> = evidence.exhibits.iter().map(|exhibit| exhibit.label).collect();
    assert_eq!(labels, [0, 1, 2].map(|client| get(EXPORT, client)));
}

#[test]
fn an_endpoint_that_kills_for_any_tenant_is_refused_for_all() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let tenants = fixture.bystanders.clone();
    let (subject, crashes) =
        fixture.kill_until_verdict(|n| (tenants[n].clone(), get(EXPORT, 3 * n as u8)));
    assert_eq!(subject, pattern_of(None, EXPORT));
    assert_eq!(crashes, 3);
    assert_only_convict(&fixture, subject);

    assert!(is_refused(&mut fixture, &tenants[30], get(EXPORT, 90)));
    assert!(!is_refused(&mut fixture, &tenants[0], get(PAGES[0], 0)));
}

#[test]
fn a_client_that_kills_through_any_tenant_is_refused_at_all() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let tenants = fixture.bystanders.clone();
    let (subject, crashes) =
        fixture.kill_until_verdict(|n| (tenants[n].clone(), get(PAGES[n % 6], STRANGER)));
    assert_eq!(subject.to_string(), "client 203.0.113.200");
    assert_eq!(crashes, 3);
    assert_only_convict(&fixture, subject);

    assert!(is_refused(&mut fixture, &tenants[30], get("/anything", STRANGER)));
    assert!(!is_refused(&mut fixture, &tenants[0], get(PAGES[0], STRANGER + 1)));
}

#[test]
fn a_stranger_that_picks_on_one_tenant_is_refused_and_the_tenant_is_not() {
    // Through one of the tenant's usual pages, and through all of them.
    for pages in [1, PAGES.len()] {
        let pool = fleet(16, |_| ());
        let mut fixture = Fixture::new(&pool, 40);
        let victim = fixture.bystanders[0].clone();
        let (subject, _) =
            fixture.kill_until_verdict(|n| (victim.clone(), get(PAGES[n % pages], STRANGER)));
        assert_eq!(subject.client, Some(client(STRANGER)));
        assert_only_convict(&fixture, subject);
        assert!(!is_refused(&mut fixture, &victim, get(PAGES[0], 0)));
    }
}

#[test]
fn a_tenant_that_kills_through_any_page_and_client_is_quarantined_whole() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let tenants = fixture.bystanders.clone();
    let (subject, _) =
        fixture.kill_until_verdict(|n| (tenants[0].clone(), get(PAGES[n % 6], 200 + n as u8)));
    assert_eq!(pool.convicted(), [(Subject::from("t0"), TenantState::Quarantined)]);
    assert_eq!(subject.kind(), SubjectKind::Tenant);
    assert_eq!(fixture.workers_used(&tenants[0]).len(), 1);
    assert_eq!(tenants[1].state(), TenantState::Normal);
}

#[test]
fn a_position_that_holds_names_becomes_a_wildcard() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let acme = fixture.bystanders[0].clone();
    let names = ["alice", "bob", "carol", "dave", "erin"];
    let request =
        |n: usize| (acme.clone(), get(&format!("/people/{}/export", names[n]), n as u8 % 3));
    let (subject, _) = fixture.kill_until_verdict(request);
    assert_eq!(subject.pattern, Pattern::parse("GET /people/*/export"));
    assert_only_convict(&fixture, subject);

    assert!(is_refused(&mut fixture, &acme, get("/people/zoe/export", 0)));
    assert!(!is_refused(&mut fixture, &acme, get("/people/alice/photo", 0)));
}

#[test]
fn a_tenants_fourth_deadly_pattern_quarantines_it_whole() {
    let pool = fleet(16, |spec| spec.quarantine.quiet *= 10);
    let mut fixture = Fixture::new(&pool, 40);
    let acme = fixture.bystanders[0].clone();
    let mut clients = 150..;
    let paths = ["/export", "/import", "/render", "/convert"];
    let verdicts = paths.map(|path| {
        let first = clients.nth(12).unwrap();
        fixture.kill_until_verdict(|n| (acme.clone(), get(path, first + n as u8))).0
    });

    let part = |number: usize| pattern_of(Some("t0"), paths[number]);
    assert_eq!(verdicts, [part(0), part(1), part(2), Subject::from("t0")]);
}

#[test]
fn a_stranger_that_moves_from_one_endpoint_to_the_next_is_refused_in_their_place() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let victim = fixture.bystanders[0].clone();
    let (first, _) = fixture.kill_until_verdict(|_| (victim.clone(), get("/export", STRANGER)));
    assert_eq!(first, pattern_of(Some("t0"), "/export"));

    let (second, crashes) =
        fixture.kill_until_verdict(|_| (victim.clone(), get("/import", STRANGER)));
    assert_eq!((second.client, crashes), (Some(client(STRANGER)), 1));
    assert!(is_refused(&mut fixture, &victim, get("/render", STRANGER)));
    assert_eq!(victim.state(), TenantState::Normal);
}

#[test]
fn one_request_that_kills_twice_convicts_nothing() {
    let pool = fleet(16, |_| ());
    let mut fixture = Fixture::new(&pool, 40);
    let acme = fixture.bystanders[0].clone();
    let label = get(EXPORT, 0);
    fixture.serve_pages();
    let first = fixture.send_as(&acme, &label);
    let retried = first.retry(Failure::Replayable, &label, fixture.now, &mut fixture.rng);
    fixture.pass(millis(50));

    let mut second = retried.unwrap().lease();
    second.sent(fixture.now, true, &label);
    fixture.crash(second);
    assert_eq!(fixture.incidents().len(), 2);
    assert_eq!(pool.convicted(), []);
}

#[test]
fn a_stranger_with_a_handful_of_addresses_gets_no_tenant_quarantined() {
    let pool = fleet(16, |spec| spec.quarantine.quiet *= 10);
    let mut fixture = Fixture::new(&pool, 40);
    let victim = fixture.bystanders[0].clone();
    for address in 200..208 {
        let (subject, _) =
            fixture.kill_until_verdict(|n| (victim.clone(), get(PAGES[n % 6], address)));
        assert_eq!(subject.client, Some(client(address)));
    }
    assert_eq!(victim.state(), TenantState::Normal);
}
