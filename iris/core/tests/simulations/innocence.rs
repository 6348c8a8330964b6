//! Crashes with no culprit give no verdict. `Runs` fails on any that there is.

use std::time::Duration;

use iris_core::sim::{Fault, Injection, Scenario};

use crate::{Runs, quick, seconds};

/// Each fleet suffers each fault for this many seconds, which fills the incident log several times.
const SPAN: u64 = 330;

fn fleets() -> [Scenario; 6] {
    let base = Scenario { phases: seconds([2, SPAN, 1]), rate: 200.0, ..Scenario::default() };
    [
        Scenario { rate: 500.0, ..base.clone() },
        Scenario { routers: 3, ..base.clone() },
        Scenario { routers: 8, tenants: 30, ..base.clone() },
        Scenario { tenants: 8, ..base.clone() },
        quick(Scenario { tenants: 1000, ..base.clone() }),
        Scenario { layers: 3, layer_size: 16, ..base },
    ]
}

/// Returns how many crashes there were. Hangs are not counted.
fn crashes(fault: Fault) -> u64 {
    let runs = fleets().into_iter().flat_map(|fleet| Runs::new(&Scenario { fault, ..fleet }, 1).0);
    let counts = runs.map(|(scenario, result)| {
        let hangs = scenario
            .injections()
            .into_iter()
            .filter(|(.., injection)| matches!(injection, Injection::Hang(_)));
        result.harms - hangs.count() as u64
    });
    let count = counts.sum();
    println!("{count} crashes from {fault:?}");
    assert!(count >= 500, "{fault:?} is hardly tested");
    count
}

#[test]
fn fifty_thousand_crashes_without_a_culprit_give_no_verdict() {
    let faults = [
        Fault::BadDeploy { chance: 0.003, repeats: true },
        Fault::BadDeploy { chance: 0.02, repeats: true },
        Fault::BadDeploy { chance: 0.005, repeats: false },
        Fault::BadDeploy { chance: 0.03, repeats: false },
        Fault::RandomCrashes { rate: 2.0, share: 0.03 },
        Fault::RandomCrashes { rate: 2.0, share: 0.125 },
        Fault::RandomCrashes { rate: 2.0, share: 1.0 },
        Fault::RandomCrashes { rate: 6.0, share: 1.0 },
        Fault::RollingRestart(Duration::from_millis(250)),
        Fault::Dependency(Duration::from_secs(5)),
    ];
    let total: u64 = faults.into_iter().map(crashes).sum();
    println!("{total} crashes in all");
    assert!(total >= 50_000);
}
