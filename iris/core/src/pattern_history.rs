//! What is known of a tenant's most frequent patterns.

use smallvec::SmallVec;

use crate::cost::CostEstimator;
use crate::feedback::LatencyEstimator;

const MAX_PATTERNS: usize = 16;

/// Kept by the method of Misra and Gries, so invented patterns cannot push out one that is in steady use.
#[derive(Clone, Debug, Default)]
pub(crate) struct PatternHistories(SmallVec<[PatternHistory; 1]>);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PatternHistory {
    hash: u64,
    uses: u8,
    /// Its last request became a stream, at a worker that spends a slot on that.
    pub(crate) streams_in_slot: bool,
    pub(crate) latency: LatencyEstimator,
    pub(crate) cost: CostEstimator,
}

impl PatternHistories {
    #[inline]
    pub(crate) fn get(&self, hash: u64) -> Option<&PatternHistory> {
        self.0.iter().find(|known| known.hash == hash)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, hash: u64) -> Option<&mut PatternHistory> {
        self.0.iter_mut().find(|known| known.hash == hash)
    }

    /// Counts a request.
    #[inline]
    pub(crate) fn count(&mut self, hash: u64) {
        if let Some(known) = self.get_mut(hash) {
            known.uses = known.uses.saturating_add(1);
        } else if self.0.len() < MAX_PATTERNS {
            self.0.push(PatternHistory { hash, uses: 1, ..PatternHistory::default() });
        } else {
            self.0.iter_mut().for_each(|known| known.uses -= 1);
            self.0.retain(|known| known.uses > 0);
        }
    }
}
