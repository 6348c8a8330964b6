//! What latency and load reports say about a worker.
//!
//! A worker's latency is always measured against what is usual for the same tenant and pattern.
//! Otherwise slow reports and long polls would make their workers look slow.

use std::time::Duration;

use crate::Time;

/// Added to every latency, so that a far rack does not look slow beside a near one.
const NOISE_FLOOR: f32 = 0.005;

/// The weight of a new sample in a tenant's usual latency and in a worker's slowness.
const GAIN: f32 = 1.0 / 8.0;

/// A peak loses this share of its lead with each answer, so it reflects the last few hundred.
const PEAK_DECAY: f32 = 0.01;

/// A sample from a worker in trouble may raise the peak only by this factor. It must raise it
/// somewhat, or a fleet that became slower for good would look stalled for ever.
const TROUBLED_PEAK_RISE: f32 = 1.1;

/// Answers after which a tenant's own peak is trusted.
const ENOUGH_SAMPLES: u8 = 16;

/// A request is overdue after twice the peak, but never sooner than this.
const MIN_OVERDUE_AFTER: Duration = Duration::from_millis(500);

/// Up to this slowness a worker keeps all its traffic. Beyond, its share falls with the fourth power.
const TOLERATED_SLOWNESS: f32 = 2.0;

/// Slowness fades in about this time, so that a worker with little traffic is tried again.
const SLOWNESS_DECAY: Duration = Duration::from_secs(30);

/// Up to this reported utilization a worker keeps all its traffic. At 1 it has the least.
const TOLERATED_UTILIZATION: f32 = 0.65;
const REPORT_LIFETIME: Duration = Duration::from_secs(10);

const SHARED_PATTERNS: usize = 32;

/// Enough traffic to notice a recovery.
pub(crate) const MIN_SHARE: f32 = 0.02;

/// How long the answers to a tenant or to one of its patterns take, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LatencyEstimator {
    samples: u8,
    log_mean: f32,
    pub(crate) mean: f32,
    peak: f32,
}

impl LatencyEstimator {
    pub(crate) fn has_samples(&self) -> bool {
        self.samples > 0
    }

    pub(crate) fn learn(&mut self, latency: Duration, troubled: bool) {
        let seconds = latency.as_secs_f32();
        self.samples = self.samples.saturating_add(1);
        let gain = (if troubled { GAIN / 8.0 } else { GAIN }).max(1.0 / f32::from(self.samples));
        self.log_mean += gain * ((seconds + NOISE_FLOOR).ln() - self.log_mean);
        self.mean += gain * (seconds - self.mean);

        let ceiling =
            if troubled && self.samples > 1 { self.peak * TROUBLED_PEAK_RISE } else { seconds };
        self.peak = seconds.min(ceiling).max(self.peak - PEAK_DECAY * (self.peak - self.mean));
    }
}

#[derive(Debug, Default)]
pub(crate) struct Feedback {
    /// The logarithm of how much longer it takes than its tenants are used to.
    log_slowness: f32,
    /// The peak of a typical tenant here, which stands in for that of a new one.
    usual_peak: f32,
    /// The hash and the peak of some patterns here, over all tenants.
    pattern_peaks: [(u64, f32); SHARED_PATTERNS],
    report: Option<(f32, Time)>,
}

impl Feedback {
    /// For a tenant that has no history of the pattern: the time within which others' answers have come.
    pub(crate) fn usual_for_others(&self, pattern: u64) -> Option<Duration> {
        let (known, peak) = self.pattern_peaks[pattern as usize % SHARED_PATTERNS];
        Duration::try_from_secs_f32(peak).ok().filter(|_| known == pattern && peak > 0.0)
    }

    pub(crate) fn learn_pattern(&mut self, pattern: u64, latency: Duration) {
        let (known, peak) = &mut self.pattern_peaks[pattern as usize % SHARED_PATTERNS];
        let earlier = if std::mem::replace(known, pattern) == pattern { *peak } else { 0.0 };
        *peak = latency.as_secs_f32().max(earlier * (1.0 - PEAK_DECAY));
    }

    /// How long a request may take before it is overdue. `None` while nothing is known.
    pub(crate) fn overdue_after(&self, tenant: &LatencyEstimator) -> Option<Duration> {
        let peak = self.peak(tenant);
        let overdue_after = Duration::try_from_secs_f32(2.0 * peak).ok()?;
        (peak > 0.0).then(|| overdue_after.max(MIN_OVERDUE_AFTER))
    }

    /// The time by which nearly all answers have come.
    pub(crate) fn usual(&self, tenant: &LatencyEstimator) -> Duration {
        let is_known = tenant.samples >= ENOUGH_SAMPLES;
        let usual = if is_known { tenant.peak.min(3.0 * tenant.mean) } else { self.peak(tenant) };
        Duration::try_from_secs_f32(usual).unwrap_or_default()
    }

    fn peak(&self, tenant: &LatencyEstimator) -> f32 {
        if tenant.samples < ENOUGH_SAMPLES { tenant.peak.max(self.usual_peak) } else { tenant.peak }
    }

    /// The answers that a stall held up count double, since several tenants have seen the same.
    pub(crate) fn learn(
        &mut self,
        latency: Duration,
        tenant: &LatencyEstimator,
        was_stalled: bool,
    ) {
        if tenant.samples > 0 {
            // Bounded, so that one freak request changes little.
            let surprise =
                ((latency.as_secs_f32() + NOISE_FLOOR).ln() - tenant.log_mean).clamp(-2.0, 2.0);
            self.log_slowness +=
                (if was_stalled { 2.0 * GAIN } else { GAIN }) * (surprise - self.log_slowness);
            let gain = if self.usual_peak == 0.0 { 1.0 } else { GAIN / 4.0 };
            self.usual_peak += gain * (tenant.peak - self.usual_peak);
        }
    }

    pub(crate) fn report(&mut self, utilization: f32, now: Time) {
        if utilization >= 0.0 {
            self.report = Some((utilization, now + REPORT_LIFETIME));
        }
    }

    pub(crate) fn fade(&mut self, elapsed: Duration) {
        self.log_slowness *= 1.0 - elapsed.div_duration_f32(SLOWNESS_DECAY).min(1.0);
    }

    pub(crate) fn is_slow(&self) -> bool {
        self.log_slowness > TOLERATED_SLOWNESS.ln()
    }

    pub(crate) fn share(&self, now: Time) -> f32 {
        let by_latency = match self.is_slow() {
            true => (TOLERATED_SLOWNESS / self.log_slowness.exp()).powi(4),
            false => 1.0,
        };
        let by_report = (self.report.filter(|&(_, expires)| now < expires))
            .map_or(1.0, |(utilization, _)| (1.0 - utilization) / (1.0 - TOLERATED_UTILIZATION));
        by_latency.min(by_report).max(MIN_SHARE)
    }
}
