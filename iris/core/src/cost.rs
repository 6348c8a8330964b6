//! What a request costs, in seconds of a slot, and which requests count as costly.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::pool_tenant::TenantStats;

const GAIN: f32 = 1.0 / 8.0;

/// A request is costly if it takes this many times as long as the cheapest that the pool serves, and
/// at least this long. Nobody minds waiting for less.
const COSTLY_RATIO: f32 = 3.0;
const MIN_COSTLY: f32 = 0.25;

/// The threshold rises by a factor of e in this time, unless cheap requests keep it down.
const THRESHOLD_MEMORY: Duration = Duration::from_secs(20);

/// What is charged for a request of unknown cost, and for one that becomes a stream in a slot.
pub(crate) const OPEN_ENDED: f32 = 10.0;

/// The time that a slot is held, weighted by that time. That is how long a slot which is seen taken
/// stays so, and quick requests cannot hide slow ones from it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CostEstimator {
    sum: f32,
    squares: f32,
}

impl CostEstimator {
    #[inline]
    pub(crate) fn learn(&mut self, held: Duration) {
        let seconds = held.as_secs_f32().max(1e-6);
        self.sum += GAIN * (seconds - self.sum);
        self.squares += GAIN * (seconds * seconds - self.squares);
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<f32> {
        (self.sum > 0.0).then(|| self.squares / self.sum)
    }
}

/// What a request is expected to cost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub(crate) seconds: f32,
    /// Others would notice the wait for its slot.
    pub(crate) is_costly: bool,
    /// It is costly, or the first of its pattern.
    pub(crate) may_be_costly: bool,
    /// Its pattern, or zero if that is rare.
    pub(crate) class: u64,
}

/// The cost from which a pool's requests are costly, as the bits of an `f32`.
pub(crate) struct CostThreshold(AtomicU32);

impl Default for CostThreshold {
    fn default() -> Self {
        Self(f32::INFINITY.to_bits().into())
    }
}

impl CostThreshold {
    /// A pattern that is asked for again before it has ever been answered may take any time.
    #[inline]
    pub(crate) fn judge(&self, stats: &TenantStats, pattern: u64) -> Cost {
        let known = stats.patterns.get(pattern);
        let seconds = match known {
            Some(known) if known.streams_in_slot => None,
            Some(known) => known.cost.get(),
            None => stats.cost.get(),
        };
        let threshold = self.get();
        let is_costly = seconds.map_or(threshold.is_finite(), |cost| cost >= threshold);
        Cost {
            seconds: seconds.unwrap_or(OPEN_ENDED),
            is_costly,
            may_be_costly: is_costly || known.is_none(),
            class: if known.is_some() { pattern } else { 0 },
        }
    }

    #[inline]
    pub(crate) fn note(&self, cost: f32) {
        let threshold = (COSTLY_RATIO * cost).max(MIN_COSTLY);
        // The margin keeps threads from writing after every tick.
        if threshold < 0.95 * self.get() {
            self.0.store(threshold.to_bits(), Relaxed);
        }
    }

    pub(crate) fn fade(&self, elapsed: Duration) {
        let risen = self.get() * (1.0 + elapsed.div_duration_f32(THRESHOLD_MEMORY).min(1.0));
        self.0.store(risen.to_bits(), Relaxed);
    }

    #[inline]
    fn get(&self) -> f32 {
        f32::from_bits(self.0.load(Relaxed))
    }
}
