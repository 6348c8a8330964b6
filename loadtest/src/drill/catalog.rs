//! The drills by name.

use std::time::Duration;

use iris_core::sim::{Fault, Scenario};

use super::servers::ServerKind;

/// Long enough for a hog to see the answers to requests that have waited their full time.
const OUTLASTS_QUEUE: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct DrillSpec {
    pub name: &'static str,
    pub scenario: Scenario,
    pub servers: ServerKind,
    /// How long the bad tenants wait for an answer before they close the connection.
    pub culprit_timeout: Duration,
}

/// Each named fault in the default scenario, and variations on some.
pub fn all() -> Vec<DrillSpec> {
    let mut specs = Vec::new();
    for (name, fault) in Fault::NAMED {
        let scenario = Scenario { fault, ..Scenario::default() };
        let spec = DrillSpec {
            name,
            scenario,
            servers: ServerKind::Sample,
            culprit_timeout: OUTLASTS_QUEUE,
        };
        let varied = |name, vary: fn(&mut DrillSpec)| {
            let mut varied = DrillSpec { name, ..spec.clone() };
            vary(&mut varied);
            varied
        };
        specs.extend(match name {
            "poison" => {
                vec![
                    spec.clone(),
                    varied("poison-passthrough", |p| p.scenario.layer4 = true),
                    varied("small-fleet", |p| shrink(&mut p.scenario, 2, 4)),
                    varied("one-host", |p| shrink(&mut p.scenario, 1, 8)),
                ]
            }
            // Long enough afterwards for the tenant to be released, or to shrink.
            "hang" => vec![varied(name, |p| p.scenario.phases[2] = Duration::from_secs(85))],
            "big-tenant" => vec![varied(name, |p| p.scenario.phases[2] = Duration::from_secs(35))],
            "hog" => vec![
                spec.clone(),
                varied("hog-hangup", |p| p.culprit_timeout = Duration::from_millis(100)),
                varied("hog-no-capacity", |p| p.scenario.knows_capacity = false),
            ],
            "three-hogs" => {
                vec![spec.clone(), varied("weighted-hogs", |p| p.scenario.culprit_weight = 2)]
            }
            _ => vec![spec.clone()],
        });
    }
    specs
}

/// Each worker keeps its load.
fn shrink(scenario: &mut Scenario, layers: usize, layer_size: usize) {
    scenario.rate *= (layers * layer_size) as f64 / scenario.workers() as f64;
    (scenario.layers, scenario.layer_size) = (layers, layer_size);
}
