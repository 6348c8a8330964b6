//! What a request costs, in seconds of a slot, and which requests count as costly.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::pool_tenant::TenantStats;

const GAIN: f32 = 1.0 / 8.0;

/// A request is costly if it takes this many times as long as the cheapest that the pool serves, and
/// at least this long. Nobody minds waiting for less.
const COSTLY_RATIO: f32 = 3.0;
const MIN_COSTLY: f32 = 0.25;

/// The threshold rises by a factor of e in this time, unless cheap requests keep it down.
const THRESHOLD_MEMORY: Duration = Duration::from_secs(20);

const SHARED_PATTERNS: usize = 256;

/// What is charged for a request of unknown cost, and for one that becomes a stream in a slot.
const OPEN_ENDED: f32 = 10.0;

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
    /// It is costly, or nothing is known of its pattern.
    pub(crate) may_be_costly: bool,
    /// Its pattern, or zero if that is rare.
    pub(crate) class: u64,
}

/// What a pool knows of costs, over all tenants.
pub(crate) struct PoolCosts {
    /// The cost from which requests are costly, as the bits of an `f32`.
    threshold: AtomicU32,
    /// What some patterns cost a tenant the first time: half of the hash, and the bits of an `f32`.
    first_costs: [AtomicU64; SHARED_PATTERNS],
}

impl Default for PoolCosts {
    fn default() -> Self {
        Self {
            threshold: f32::INFINITY.to_bits().into(),
            first_costs: [const { AtomicU64::new(0) }; SHARED_PATTERNS],
        }
    }
}

impl PoolCosts {
    /// A pattern that is asked for again before any tenant has had an answer to it may take any time.
    #[inline]
    pub(crate) fn judge(&self, stats: &TenantStats, pattern: u64) -> Cost {
        let known = stats.patterns.get(pattern);
        let measured = match known {
            Some(known) if known.streams_in_slot => Some(OPEN_ENDED),
            _ => known.and_then(|known| known.cost.get()).or_else(|| self.first_cost(pattern)),
        };
        let seconds = measured.or_else(|| stats.cost.get().filter(|_| known.is_none()));
        let threshold = self.threshold();
        let is_costly = seconds.map_or(threshold.is_finite(), |cost| cost >= threshold);
        Cost {
            seconds: seconds.unwrap_or(OPEN_ENDED),
            is_costly,
            may_be_costly: is_costly || measured.is_none(),
            class: if known.is_some() { pattern } else { 0 },
        }
    }

    pub(crate) fn note_first(&self, pattern: u64, latency: Duration) {
        let entry = pattern >> 32 << 32 | u64::from(latency.as_secs_f32().to_bits());
        self.first_costs[pattern as usize % SHARED_PATTERNS].store(entry, Relaxed);
    }

    fn first_cost(&self, pattern: u64) -> Option<f32> {
        let entry = self.first_costs[pattern as usize % SHARED_PATTERNS].load(Relaxed);
        (entry != 0 && entry >> 32 == pattern >> 32).then(|| f32::from_bits(entry as u32))
    }

    #[inline]
    pub(crate) fn note(&self, cost: f32) {
        let threshold = (COSTLY_RATIO * cost).max(MIN_COSTLY);
        // The margin keeps threads from writing after every tick.
        if threshold < 0.95 * self.threshold() {
            self.threshold.store(threshold.to_bits(), Relaxed);
        }
    }

    pub(crate) fn fade(&self, elapsed: Duration) {
        let risen = self.threshold() * (1.0 + elapsed.div_duration_f32(THRESHOLD_MEMORY).min(1.0));
        self.threshold.store(risen.to_bits(), Relaxed);
    }

    #[inline]
    fn threshold(&self) -> f32 {
        f32::from_bits(self.threshold.load(Relaxed))
    }
}
