use std::sync::Arc;
use std::time::Duration;

use crate::Withheld;

/// Something that a pool decided or found, for the operator.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// `present` are the tenants with requests there at the time, or just before.
    Lost {
        worker: usize,
        harm: Harm,
        present: Vec<Arc<str>>,
    },
    Suspected {
        tenant: Arc<str>,
    },
    /// No longer a suspect.
    Cleared {
        tenant: Arc<str>,
    },
    Quarantined {
        tenant: Arc<str>,
        manual: bool,
    },
    /// The evidence is enough for a verdict, but none is enforced.
    Spared {
        tenant: Arc<str>,
        why: Withheld,
    },
    /// It harmed a worker again while in quarantine, and is refused for a time.
    Barred {
        tenant: Arc<str>,
        span: Duration,
    },
    Probation {
        tenant: Arc<str>,
    },
    Released {
        tenant: Arc<str>,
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
