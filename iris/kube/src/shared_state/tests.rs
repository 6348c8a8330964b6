use super::QuarantineUpdateKind::{Found, Manual, Released};
use super::*;

fn at(seconds: u64) -> Time {
    Time::ZERO + Duration::from_secs(seconds)
}

fn update(tenant: &str, kind: QuarantineUpdateKind, time: u64) -> QuarantineUpdate {
    let pool = "web".to_owned();
    let subject = tenant.into();
    QuarantineUpdate { pool, subject, kind, time: at(time), expires: at(time + 100), relapses: 0 }
}

fn holding(kind: QuarantineUpdateKind, time: u64) -> Data {
    let mut shared = SharedState::default();
    shared.add(update("a", kind, time));
    shared.draft(at(time)).unwrap()
}

fn kinds(shared: &mut SharedState, data: &Data) -> Vec<QuarantineUpdateKind> {
    shared.update(data, at(50)).iter().map(|update| update.kind).collect()
}

#[test]
fn a_quarantine_update_is_written_until_it_is_seen_and_never_by_another_router() {
    let mut own = SharedState::default();
    let mut other = SharedState::default();
    own.add(QuarantineUpdate { time: at(1) + Duration::from_nanos(7), ..update("a", Found, 1) });
    let data = own.draft(at(1)).unwrap();
    assert_eq!(own.draft(at(2)).as_ref(), Some(&data));
    for shared in [&mut own, &mut other] {
        assert_eq!(kinds(shared, &data), [Found]);
        assert_eq!((kinds(shared, &data), shared.draft(at(50))), (vec![], None));
        assert_eq!((kinds(shared, &Data::new()), shared.draft(at(50))), (vec![], None));
    }
}

#[test]
fn of_two_quarantine_updates_that_cross_the_later_holds_but_no_verdict_replaces_a_manual_one() {
    for (own, theirs, own_holds) in [
        ((Manual, 1), (Released, 2), false),
        ((Released, 2), (Manual, 1), true),
        ((Found, 1), (Released, 2), false),
        ((Found, 2), (Released, 1), true),
        ((Found, 9), (Manual, 1), false),
        ((Manual, 1), (Found, 9), true),
        ((Found, 2), (Found, 1), false),
        ((Found, 9), (Found, 1), true),
    ] {
        let mut shared = SharedState::default();
        shared.add(update("a", own.0, own.1));
        let adopted = kinds(&mut shared, &holding(theirs.0, theirs.1));
        assert_eq!((adopted.is_empty(), shared.has_pending()), (own_holds, own_holds), "{own:?}");
    }
}

#[test]
fn a_release_holds_even_if_its_clock_is_behind() {
    let mut shared = SharedState::default();
    let data = holding(Manual, 40);
    shared.update(&data, at(1));
    shared.add(update("a", Released, 1));
    assert_eq!(kinds(&mut shared, &data), []);
    assert_eq!(kinds(&mut SharedState::default(), &shared.draft(at(1)).unwrap()), [Released]);
}

#[test]
fn a_missed_release_is_made_up_for() {
    let mut shared = SharedState::default();
    shared.update(&holding(Manual, 1), at(1));
    assert_eq!(kinds(&mut shared, &holding(Found, 9)), [Released, Found]);
}

#[test]
fn what_has_expired_or_cannot_be_read_is_ignored_and_goes_with_the_next_write() {
    let mut shared = SharedState::default();
    let mut data = holding(Manual, 1);
    data.insert("note".into(), "{\"pool\": 1}".into());
    let good = write(&update("name", Manual, 100)).unwrap();
    for (n, name) in ["", "a\\nb", &"x".repeat(MAX_TEXT)].into_iter().enumerate() {
        data.insert(n.to_string(), good.replace("name", name));
    }
    assert_eq!(shared.update(&data, at(101)), []);
    shared.add(update("b", Found, 101));
    assert_eq!(shared.draft(at(101)).unwrap().len(), 1);
    assert_eq!(shared.draft(at(201)), None);
}

#[test]
fn a_flood_of_verdicts_fits_a_config_map_and_displaces_no_manual_quarantine() {
    let mut shared = SharedState::default();
    shared.add(update("ordered", Manual, 0));
    for n in 0..MAX_UPDATES + 20 {
        shared.add(update(&format!("{n:\"<253}"), Found, 1));
        shared.add(update(&format!("r{n:\"<252}"), Released, 1));
    }
    let data = shared.draft(at(1)).unwrap();
    assert_eq!(data.len(), 2 * MAX_UPDATES);
    assert!(data.len() * (32 + MAX_TEXT) < 1 << 20);
    assert!(data.values().any(|text| text.contains("ordered")));
}

/// Every later release must pass this with the text unchanged.
#[test]
fn a_quarantine_update_of_the_first_release_is_read() {
    let text = r#"{"pool":"web","tenant":"a","kind":"manual","time":"1970-01-01T00:00:01.000Z",
        "expires":"1970-01-01T00:01:41.000Z","relapses":0,"added_later":true}"#;
    assert_eq!(read(text), Some(update("a", Manual, 1)));
}

#[test]
fn a_verdict_on_a_pattern_is_shared_apart_from_its_tenant() {
    let whole = update("a", QuarantineUpdateKind::Manual, 1);
    let mut part = update("a", QuarantineUpdateKind::Found, 1);
    part.subject.pattern = iris_core::Pattern::parse("GET /reports/*/export");

    let mut writer = SharedState::default();
    writer.add(whole.clone());
    writer.add(part.clone());
    let data = writer.draft(at(2)).unwrap();
    let read = SharedState::default().update(&data, at(2));
    assert!(read.len() == 2 && read.contains(&whole) && read.contains(&part), "{read:?}");

    // The first release reads any entry with this field as a verdict on the whole tenant.
    let names_tenant = |text: &&String| {
        serde_json::from_str::<serde_json::Value>(text).unwrap().get("tenant").is_some()
    };
    assert_eq!(data.values().filter(names_tenant).count(), 1);
}
