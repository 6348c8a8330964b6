//! When a worker leaves service and when it comes back.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct HealthPolicy {
    /// Passed probes in a row that bring a worker back.
    pub rise: u32,
    /// Failed probes in a row that take it out.
    pub fall: u32,
    /// How long a returning worker takes to reach its full share of traffic.
    pub ramp: Duration,
}

impl Default for HealthPolicy {
    fn default() -> Self {
        Self { rise: 2, fall: 3, ramp: Duration::from_secs(10) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// Not probed yet. It takes traffic, so that starting the router waits for no probe.
    #[default]
    Unknown,
    Up,
    Down,
}

/// What a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    Passed,
    /// A wrong answer, or a reset.
    Failed,
    /// No connection in time, or no sign of life from a process that would give one however busy.
    Unreachable,
    /// Nothing listens at the address.
    Refused,
    /// The worker took the connection but did not answer in time.
    Unanswered,
}

/// Counts consecutive probe results.
#[derive(Debug, Default)]
pub(crate) struct HealthTracker {
    health: Health,
    /// Results in a row that contradict `health`.
    streak: u32,
}

impl HealthTracker {
    pub(crate) fn health(&self) -> Health {
        self.health
    }

    pub(crate) fn record(&mut self, probe: Probe, policy: &HealthPolicy) {
        let (found, needed) = match probe {
            Probe::Passed => (Health::Up, policy.rise),
            Probe::Failed | Probe::Unreachable | Probe::Unanswered => (Health::Down, policy.fall),
            Probe::Refused => (Health::Down, 1),
        };
        self.streak += 1;
        if found == self.health || self.health == Health::Unknown || self.streak >= needed {
            *self = Self { health: found, streak: 0 };
        }
    }
}
