//! The least time that a worker needs for a request.
//!
//! A figure that is too high makes the worker look larger than it is, so all doubt lowers it.

use std::time::Duration;

/// Patterns that share a cell get the lower of their times.
const CELLS: usize = 16;

/// The minimum is that of the last one to two rounds of this many answers.
const ROUND: u8 = 32;

/// Where times vary, the next may be below the minimum of `n` by this many times its distance to the
/// mean, divided by `n`.
const SPREAD_MARGIN: f32 = 8.0;

/// With fewer answers than this, only a part of the minimum is relied on.
const ENOUGH_SAMPLES: u8 = 8;

/// Within this factor of the minimum, a request has not waited.
const ON_TIME: f32 = 1.05;

/// A pattern has a time of its own if it always takes this many times the mean of the quickest.
const DISTINCT: f32 = 4.0;

#[derive(Debug, Default)]
pub(super) struct Baselines {
    cells: [Baseline; CELLS],
    samples: u8,
}

/// In seconds.
#[derive(Clone, Copy, Debug, Default)]
struct Baseline {
    /// Up to a round.
    samples: u8,
    in_round: u8,
    /// Of this round, and of the one before.
    minima: [f32; 2],
    mean: f32,
}

impl Baselines {
    pub(super) fn least(&self, pattern: u64) -> Duration {
        let with = |samples| self.cells.iter().filter(move |cell| cell.samples >= samples);
        let known = || with(if with(ENOUGH_SAMPLES).count() > 0 { ENOUGH_SAMPLES } else { 1 });
        let quickest_mean =
            with(ENOUGH_SAMPLES / 2).map(|cell| cell.mean).fold(f32::INFINITY, f32::min);
        let own = &self.cells[cell(pattern)];
        let seconds = match own.minimum() >= DISTINCT * quickest_mean {
            true => own.least() * part(own.samples, 2),
            false => {
                known().map(Baseline::least).reduce(f32::min).unwrap_or(0.0)
                    * part(self.samples, ENOUGH_SAMPLES)
            }
        };
        Duration::try_from_secs_f32(seconds).unwrap_or_default()
    }

    /// For a request that may have waited in the worker. Returns whether it was as quick as any like it.
    pub(super) fn confirm(&mut self, pattern: u64, latency: Duration) -> bool {
        let seconds = latency.as_secs_f32();
        let own = &mut self.cells[cell(pattern)];
        let minimum = match own.samples {
            0 => self
                .cells
                .iter()
                .map(Baseline::minimum)
                .filter(|&least| least > 0.0)
                .reduce(f32::min),
            _ => {
                own.minima[0] = own.minima[0].min(seconds);
                Some(own.minimum())
            }
        };
        let is_on_time = minimum.is_some_and(|minimum| seconds <= ON_TIME * minimum);
        self.samples = self.samples.saturating_add(is_on_time.into());
        is_on_time
    }

    /// For a request that probably did not wait in the worker. Only one that certainly did not can
    /// raise the minimum: otherwise a standing queue would come to look like service.
    pub(super) fn learn(&mut self, pattern: u64, latency: Duration, is_certain: bool) {
        let seconds = latency.as_secs_f32();
        self.samples = self.samples.saturating_add(1);
        let baseline = &mut self.cells[cell(pattern)];
        if baseline.samples == 0 {
            baseline.minima = [seconds; 2];
        }
        baseline.samples = ROUND.min(baseline.samples + 1);
        baseline.mean += (seconds - baseline.mean) / f32::from(baseline.samples);

        baseline.in_round += u8::from(is_certain);
        if baseline.in_round == ROUND {
            baseline.in_round = 0;
            baseline.minima = [seconds, baseline.minima[0]];
        }
        baseline.minima[0] = baseline.minima[0].min(seconds);
    }
}

impl Baseline {
    fn minimum(&self) -> f32 {
        self.minima[0].min(self.minima[1])
    }

    fn least(&self) -> f32 {
        let spread = (self.mean - self.minimum()).max(0.0);
        (self.minimum() - SPREAD_MARGIN * spread / f32::from(self.samples)).max(0.0)
    }
}

fn part(samples: u8, enough: u8) -> f32 {
    f32::from(samples.min(enough)) / f32::from(enough)
}

fn cell(pattern: u64) -> usize {
    pattern as usize % CELLS
}
