//! After the intro: one fault after another, to watch on the dashboard.

use std::time::Duration;

use iris_core::sim::{Fault, Scenario};

use super::harness::Harness;
use super::intro;
use crate::output::say;

/// Each fault's name, and what its culprit does.
const FAULTS: [(&str, &str); 4] = [
    ("hog", "floods its workers with slow requests"),
    ("poison", "sends requests that kill workers"),
    ("layer-lost", "goes down"),
    ("hang", "sends requests that hang workers"),
];

/// The calm before a fault, the fault, and the calm after it, in seconds.
const PHASES: [u64; 3] = [4, 12, 8];

/// Never returns.
pub(super) async fn play(harness: &mut Harness) {
    say(&format!(
        "\nMore faults follow until Ctrl-C. Watch them at\n\n    {}",
        harness.dashboard()
    ));
    for (seed, (fault, behaviour)) in (2..).zip(FAULTS.into_iter().cycle()) {
        let scenario = Scenario {
            seed,
            fault: Fault::named(fault).unwrap_or(Fault::None),
            phases: PHASES.map(Duration::from_secs),
            ..intro::scenario()
        };
        let subject = match scenario.culprits().first() {
            Some(&culprit) => format!("tenant {}", Scenario::tenant_name(culprit)),
            None => "a whole layer".to_owned(),
        };
        say(&format!("\nIn {} s, {subject} {behaviour} for {} s.", PHASES[0], PHASES[1]));
        let impact = harness.play(&scenario, |_, _, _| ()).await;
        say(&format!("        {}", impact.describe()));
    }
}
