use std::sync::Arc;
use std::time::Duration;

use crate::{RequestLabel, Subject, Time, Withheld};

/// Something that a pool decided or found, for the operator.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Lost(IncidentReport),
    /// Only a probe that asks for an answer can tell whether it hangs, or has room.
    ProbeWanted {
        worker: usize,
    },
    /// It answers several tenants with errors, and other workers serve them well.
    Failing {
        worker: usize,
    },
    /// It is no longer failing.
    Recovered {
        worker: usize,
    },
    Suspected {
        tenant: Arc<str>,
    },
    /// No longer a suspect, or no longer spared.
    Cleared {
        subject: Subject,
    },
    Quarantined {
        subject: Subject,
        manual: bool,
    },
    /// The evidence is enough for a verdict, but none is enforced.
    Spared {
        subject: Subject,
        why: Withheld,
    },
    /// It harmed a worker again while in quarantine, and is refused for a time.
    Barred {
        subject: Subject,
        span: Duration,
    },
    Probation {
        subject: Subject,
    },
    Released {
        subject: Subject,
        manual: bool,
    },
    Resized {
        tenant: Arc<str>,
        from: usize,
        to: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Crash,
    Hang,
}

/// How a harm showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// It closed connections whose requests it had read, and had not answered.
    Closed,
    /// It reset connections.
    Reset,
    /// It broke off several tenants' responses at once.
    CutShort,
    /// It began to refuse connections.
    Refused,
    /// It answered nothing, though it had room.
    Silent,
}

/// A harm, with what the worker had at the time or just before.
#[derive(Clone, Debug, PartialEq)]
pub struct IncidentReport {
    pub at: Time,
    pub worker: usize,
    pub symptom: Symptom,
    /// If not, a graceful stop would have looked the same, and nobody should be alarmed.
    pub is_confirmed: bool,
    /// The likeliest causes come first: those that were lost, and of a kind that is seldom served.
    pub requests: Vec<RequestReport>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestReport {
    pub tenant: Arc<str>,
    pub label: RequestLabel,
    /// How long before the harm it was sent.
    pub age: Duration,
    /// If not, it had ended, or was answered all the same.
    pub was_lost: bool,
}

impl Symptom {
    pub fn harm(self) -> Harm {
        if self == Self::Silent { Harm::Hang } else { Harm::Crash }
    }
}
