//! What one answer proves about how many requests a worker handles at once.
//!
//! A worker starts requests in the order of their arrival, and needs some least time for each. So it
//! had started this request that long before the answer, and was then also working on every older one
//! that was still open. A slow request can only raise that count for the others.

use std::time::Duration;

use crate::attempt_log::{Attempt, AttemptLog};

/// The router cannot order events that are closer together than this.
const RESOLUTION: Duration = Duration::from_millis(2);

/// The part of the least time that is relied on, since the router sees answers a little late.
const RELIED_ON: f32 = 0.92;

/// An older request that ends early in this one's service may have been seen late. This many are
/// believed for each that is still open halfway.
const BELIEVED_PER_CERTAIN: u32 = 3;

/// How many the worker was handling at once, this one included.
pub(super) fn concurrency(log: &AttemptLog, answered: &Attempt, least: Duration) -> u32 {
    let least = least.max(RESOLUTION);
    let started = (answered.answered - least.mul_f32(RELIED_ON)).max(answered.start);
    let halfway = (answered.answered - least / 2).max(answered.start);
    let ran_beside = |other: &&Attempt| {
        // Of requests that were sent together, the worker may have taken any first.
        let is_twin = other.start <= answered.start + RESOLUTION
            && other.answered <= answered.answered
            && (other.start <= answered.start || other.label.pattern == answered.label.pattern);
        let is_older = other.start < answered.start - RESOLUTION;
        (is_older || is_twin) && !other.is_stream && !std::ptr::eq(*other, answered)
    };

    let finished = log.finished_newest_first().take_while(|other| other.end > started);
    let beside = finished.chain(log.open_attempts()).filter(ran_beside);
    let (all, certain) = beside
        .fold((0, 0), |(all, certain), other| (all + 1, certain + u32::from(other.end > halfway)));
    1 + all.min(certain * BELIEVED_PER_CERTAIN)
}
