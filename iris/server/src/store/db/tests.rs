use std::fs;

use iris_config::{Bundle, Source};
use serde_json::json;

use super::*;

const TENANTS: usize = 150;

fn record(number: usize, version: usize) -> (String, Option<Record>) {
    let name = format!("t{number}");
    let host = format!("t{number}.test");
    let keys = json!({ "hosts": [host], "weight": version }).as_object().unwrap().clone();
    let record = Record::new(Source::Api, Bundle::from_json(keys).unwrap(), None);
    (
        name,
        (number % 10 != 9 || version == 1)
            .then(|| Record { hosts: vec![(host, number as u64 + 1)], ..record }),
    )
}

/// Every tenant has had an earlier version, and one in ten has been removed.
fn filled() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    for version in [1, 2] {
        let all = (0..TENANTS).map(|number| record(number, version));
        store.write(|writer| writer.apply(all, Cause::Api, None, None)).unwrap();
    }
    folder
}

/// Whether every answer was given. Panics on a wrong one.
fn answers_rightly(folder: &Path, at: usize) -> bool {
    let Ok(view) = Store::open(folder).and_then(|store| store.view()) else { return false };
    let answers = (0..TENANTS).map(|number| record(number, 2)).map(|(name, expected)| {
        let claimants = view.claimants(&format!("{name}.test"));
        let claimed = claimants
            .map(|found| assert_eq!(found.first(), expected.as_ref().map(|_| &name), "byte {at}"));
        claimed
            .and(view.record(&name).map(|found| assert_eq!(found, expected, "byte {at}")))
            .is_ok()
    });
    answers.filter(|is_given| !is_given).count() == 0
}

#[test]
fn a_flipped_bit_gives_no_wrong_answer_and_a_rebuild_mends_it() {
    let original = filled();
    let mut rng = fastrand::Rng::with_seed(1);
    let bytes = fs::read(original.path().join(FILE)).unwrap();
    let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
    let rounds = 60;
    let mut noticed = 0;
    for _ in 0..rounds {
        let folder = tempfile::tempdir().unwrap();
        let mut damaged = bytes.clone();
        let at = used[rng.usize(..used.len())];
        // Half of them go to the start of a page, where its structure is.
        let at = if rng.bool() { at } else { at / 4096 * 4096 + rng.usize(..96) };
        damaged[at] ^= 1 << rng.u8(..8);
        fs::write(folder.path().join(FILE), damaged).unwrap();
        Witness { generation: 2, api_tenants: None }.write(folder.path());

        let is_whole = answers_rightly(folder.path(), at);
        let report = rebuild(folder.path(), true).unwrap();
        assert!(is_whole || report.damage.is_some(), "byte {at}");
        assert!(answers_rightly(folder.path(), at), "byte {at}");
        noticed += usize::from(report.damage.is_some());
    }
    assert!(noticed > rounds / 4, "{noticed}");
}

#[test]
fn a_store_from_a_later_release_is_left_alone() {
    let folder = filled();
    Store::open(folder.path())
        .unwrap()
        .write(|writer| {
            writer.head.version += 1;
            Ok(())
        })
        .unwrap();
    assert_too_new(folder.path(), "format version 2");
}

fn assert_too_new(folder: &Path, format: &str) {
    assert!(matches!(Store::open(folder), Err(Error::TooNew(found)) if found == format));
    for follow_tree in [true, false] {
        assert!(
            matches!(rebuild(folder, follow_tree), Err(Error::TooNew(found)) if found == format)
        );
    }
}

#[test]
fn an_older_copy_of_the_file_does_not_pass_for_the_store() {
    let folder = filled();
    let older = fs::read(folder.path().join(FILE)).unwrap();
    Store::open(folder.path())
        .unwrap()
        .write(|writer| writer.apply([record(0, 3)], Cause::Api, None, None))
        .unwrap();
    fs::write(folder.path().join(FILE), older).unwrap();
    assert!(
        matches!(Store::open(folder.path()), Err(Error::Damaged(why)) if why.contains("3 was acknowledged"))
    );
}

#[test]
fn a_file_of_a_later_redb_is_left_alone_and_a_stray_bit_in_its_version_is_mended() {
    let folder = filled();
    let path = folder.path().join(FILE);
    let mut bytes = fs::read(&path).unwrap();
    bytes[64] = 7;
    let stray = bytes.clone();
    bytes[192] = 7;
    fs::write(&path, &bytes).unwrap();

    assert_too_new(folder.path(), "redb's file format 7");
    assert!(fs::read(&path).unwrap() == bytes);

    fs::write(&path, stray).unwrap();
    assert!(!rebuild(folder.path(), true).unwrap().incomplete);
    assert!(answers_rightly(folder.path(), 64));
}

#[test]
fn a_truncated_file_never_opens_and_its_rebuild_is_whole_or_says_that_it_is_not() {
    let original = filled();
    let bytes = fs::read(original.path().join(FILE)).unwrap();
    let mut losses = 0;
    for size in (0..16).map(|part| bytes.len() * part / 16 / 4096 * 4096).chain([100, 5000]) {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE), &bytes[..size]).unwrap();
        Witness::read(original.path()).write(folder.path());

        assert!(matches!(Store::open(folder.path()), Err(Error::Damaged(_))), "{size}");
        let is_incomplete = rebuild(folder.path(), true).unwrap().incomplete;
        assert!(is_incomplete || answers_rightly(folder.path(), size));
        assert_eq!(rebuild(folder.path(), true).unwrap().incomplete, is_incomplete);
        losses += usize::from(is_incomplete);
    }
    assert!(losses > 2);
}
