//! Faults played against the core in virtual time. `--nocapture` prints the measured figures.
#![allow(clippy::unwrap_used)]

mod capacity;
mod drills;
mod innocence;
mod shapes;

use std::time::Duration;

use iris_core::sim::{Fault, Scenario, SimulationResult};

/// One scenario under the seeds from 1 up.
struct Runs(Vec<(Scenario, SimulationResult)>);

impl Runs {
    /// Every run of every test must keep the two promises that no fault excuses.
    fn new(scenario: &Scenario, seeds: u64) -> Self {
        let run = |seed| {
            let scenario = Scenario { seed, ..scenario.clone() };
            let result = scenario.simulate();
            assert_eq!(result.posts_delivered_twice, 0, "{scenario:?}");
            for subject in result.quarantined() {
                assert!(scenario.is_guilty(&subject), "{subject} is innocent in {scenario:?}");
            }
            (scenario, result)
        };
        Self((1..=seeds).map(run).collect())
    }

    fn median(&self, figure: impl Fn(&Scenario, &SimulationResult) -> f64) -> f64 {
        let mut figures: Vec<_> = self.0.iter().map(|(s, result)| figure(s, result)).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    }

    /// Of other tenants' requests.
    fn percent_failed(&self) -> f64 {
        self.median(|_, result| result.counts.failed_share() * 100.0)
    }

    /// The runs in which every culprit was quarantined.
    fn convictions(&self) -> usize {
        let convicts = |(scenario, result): &&(Scenario, SimulationResult)| {
            scenario.is_solved_by(&result.quarantined())
        };
        self.0.iter().filter(convicts).count()
    }
}

fn drill(fault: &str) -> Scenario {
    Scenario { fault: Fault::named(fault).unwrap(), ..Scenario::default() }
}

/// Exponential service with a mean of 27 ms.
fn quick(scenario: Scenario) -> Scenario {
    Scenario { service: Duration::from_millis(27), varied_service: true, ..scenario }
}

fn seconds(phases: [u64; 3]) -> [Duration; 3] {
    phases.map(Duration::from_secs)
}
