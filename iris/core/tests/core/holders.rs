//! Who holds the slots of a tenant's workers.

use iris_core::{Pattern, SlotHolder};

use crate::fixture::Fixture;
use crate::{client, get, millis, pool, tenant};

#[test]
fn open_requests_are_grouped_by_tenant_and_pattern_with_the_most_first() {
    let pool = pool(1, 2, None);
    let mut fixture = Fixture::new(&pool, 0);
    let [acme, hog] = ["acme", "hog"].map(|name| tenant(&pool, name, 2));
    let start = fixture.now;
    let requests = [
        (&acme, get("/reports/1", 1)),
        (&hog, get("/reports/2", 2)),
        (&hog, get("/search", 2)),
        (&hog, get("/search", 3)),
        (&hog, get("/reports/3", 2)),
        (&hog, get("/reports/4", 2)),
    ];
    let leases = requests.map(|(tenant, label)| {
        fixture.pass(millis(10));
        fixture.send_as(tenant, &label)
    });

    let holder = |tenant: &str, path, client, slots, sent| SlotHolder {
        tenant: tenant.into(),
        pattern: Pattern::new("GET", path),
        client,
        slots,
        since: start + millis(sent),
    };
    let holders = [
        holder("hog", "/reports/0", Some(client(2)), 3, 20),
        holder("hog", "/search", None, 2, 30),
        holder("acme", "/reports/0", Some(client(1)), 1, 10),
    ];
    assert_eq!(pool.slot_holders(&acme), holders);
    drop(leases);
    assert_eq!(pool.slot_holders(&acme), []);
}

#[test]
fn streams_and_requests_at_other_workers_hold_none_of_them() {
    let pool = pool(1, 2, None);
    let mut fixture = Fixture::new(&pool, 0);
    let acme = tenant(&pool, "acme", 1);
    let other = tenant(&pool, "other", 2);
    let own_worker = acme.footprint().next().unwrap();
    let _elsewhere = fixture.send_to(1 - own_worker, &other);
    let mut stream = fixture.send_to(own_worker, &other);
    assert_eq!(pool.slot_holders(&acme).len(), 1);

    stream.become_stream();
    assert_eq!(pool.slot_holders(&acme), []);
}
