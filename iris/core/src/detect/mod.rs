//! Finding, in the workers' attempt logs, those that have crashed, hang, or answer wrongly.

mod crash;
mod outlier;
mod stall;

pub(crate) use crash::{CrashDetector, SIMULTANEOUS};
pub(crate) use outlier::{Outlier, review_outliers};
pub(crate) use stall::{Capacity, StallDetector, StallState};

use crate::{Symptom, Time};

/// A harm, on its way to blame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finding {
    pub(crate) at: Time,
    pub(crate) symptom: Symptom,
    /// If not, a graceful stop would have looked the same.
    pub(crate) is_confirmed: bool,
}
