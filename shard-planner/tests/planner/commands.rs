//! Flags, messages and exit statuses.

use crate::{Folder, assert_close, config, number, tenants};

#[test]
fn odds_counts_victims_among_the_other_tenants() {
    let report = Folder::new().json("odds --workers 8,4 --shard-size 2 --tenants 169");
    assert_eq!(report["total_loss_fraction"], "1/168");
    assert_close(number(&report["expected_tenants_down"]), 1.0, 1e-14);
    assert_close(number(&report["expected_tenants_hit"]), 168.0 - 15.0, 1e-14);
}

#[test]
fn odds_says_when_sharding_cannot_help() {
    let text = Folder::new().text("odds --layers 2 --workers 2 --shard-size 2");
    assert!(text.contains("too small for sharding to help"), "{text}");
}

#[test]
fn impossible_input_is_refused_with_its_cause() {
    let folder = Folder::new()
        .with("iris.toml", config(&[4, 4], &tenants(3)))
        .with("empty.toml", config(&[4], ""))
        .with("broken.toml", config(&[4], "[tenancy]\nunknwon = 1"));
    let goal = "recommend --worker-capacity 1 --tenants 9";
    let cases = [
        ("odds --workers 0", "workers in a layer cannot be 0"),
        ("odds --workers 8 --layers 0", "layers cannot be 0"),
        ("odds --workers 8 --layers 4294967295", "layers cannot be 4294967295"),
        ("odds --workers 1000000 --layers 1000", "workers in all layers cannot be"),
        ("odds --workers 8,8 --layers 3", "--workers lists 2 layers"),
        ("odds --workers 8 --shard-size 9", "does not fit in a layer of 8"),
        ("odds --workers 8 --shard-size 0", "shard size cannot be 0"),
        ("odds --workers 8 --bad-tenants 5 --tenants 4", "5 of 4 tenants cannot be bad"),
        ("odds --workers 8 --bad-tenants 4294967295", "bad tenants cannot be"),
        ("odds --workers 8 --attempts 0", "attempts cannot be 0"),
        (&format!("{goal} --peak-load 5 --risk 0"), "the risk is not"),
        (&format!("{goal} --peak-load 5 --risk NaN"), "the risk is not"),
        (&format!("{goal} --peak-load inf --risk 1%"), "the peak load is not"),
        (&format!("{goal} --peak-load 1e-320 --risk 1%"), "the peak load is not"),
        (&format!("{goal} --peak-load 1e300 --risk 1%"), "no layout"),
        (&format!("{goal} --peak-load 5 --risk 1% --bad-tenants 9"), "no tenant to protect"),
        (&format!("{goal} --peak-load 5 --risk 1% --largest-tenant 6"), "largest tenant"),
        ("audit --config missing.toml", "missing.toml cannot be read"),
        ("audit --config broken.toml", "did you mean `unknown`?"),
        ("audit --config empty.toml", "no tenants to place"),
        ("audit --traffic missing.csv", "missing.csv cannot be read"),
        ("audit --pool api", "no pool \"api\""),
        ("audit --fail-tenant t9", "no tenant \"t9\""),
        ("audit --fail-worker w9", "no worker \"w9\""),
        ("audit --fail-layer l9", "no layer \"l9\""),
        ("audit --top 0", "--top"),
        ("diff empty.toml empty.toml", "no tenants to place"),
    ];
    for (arguments, message) in cases {
        folder.assert_refused(arguments, message);
    }
}

#[test]
fn a_report_that_cannot_be_written_is_a_failure_not_a_usage_error() {
    let run = Folder::new().run("odds --workers 8 --html missing/report.html");
    assert_eq!(run.status, Some(1));
    assert!(run.stderr.contains("report.html cannot be written"));
}
