//! Odds across layers, which are independent.

use std::iter;

use num_bigint::BigUint;
use num_rational::Ratio;

use super::{Layout, Odds, Probability};

/// A longer fraction is of no use to a reader, and slow to reduce.
const MAX_FRACTION_BITS: u64 = 4096;

impl Layout {
    pub(super) fn layered_overlap(&self, bad_tenants: u32) -> Vec<Probability> {
        // Impossible overlaps at the low end are left out of the quadratic work.
        let mut impossible = 0;
        let mut chances = vec![Probability::ONE];
        for (cover, layers) in self.covers(bad_tenants) {
            let layer = cover.overlap();
            let least = layer.iter().take_while(|&&chance| chance == Probability::ZERO).count();
            for _ in 0..layers {
                impossible += least;
                chances = convolve(&chances, &layer[least..]);
            }
        }
        iter::repeat_n(Probability::ZERO, impossible).chain(chances).collect()
    }

    /// The odds of [`super::Scheme::Layered`], from the overlap with the same bad tenants.
    pub(crate) fn layered_odds(&self, overlap: &[Probability], bad: u32, attempts: u32) -> Odds {
        let footprint = self.footprint();
        let all_fail = |attempts: u32| {
            let given = |dead: u32| {
                let draws = 0..attempts.min(footprint);
                let each = |i| f64::from(dead.saturating_sub(i)) / f64::from(footprint - i);
                Probability::ONE.by(draws.map(each).product())
            };
            Probability::sum_of_products(overlap.iter().copied().zip((0..).map(given)))
        };
        // Subtracting would lose a small chance, and adding would fall just short of a certain one.
        let any_overlap = match overlap[0].to_f64() {
            none @ ..0.5 => Probability::ONE.by(1.0 - none),
            _ => Probability::sum(overlap.iter().copied().skip(1)),
        };
        Odds {
            any_overlap,
            request_fails: all_fail(1),
            request_fails_with_retries: all_fail(attempts),
            total_loss: self.total_loss(bad),
            most_lost_with_layer: Probability::certain_if(2 * self.shard_size() > footprint),
        }
    }

    /// The chance of total loss in lowest terms, unless that takes too many digits.
    pub(crate) fn exact_total_loss(&self, bad_tenants: u32) -> Option<Ratio<BigUint>> {
        let bits = self.distinct_footprints().bits() * u64::from(bad_tenants);
        let loss = |(cover, layers): (super::Cover, u32)| cover.exact_loss().pow(layers as i32);
        (bits <= MAX_FRACTION_BITS).then(|| self.covers(bad_tenants).map(loss).product())
    }

    fn total_loss(&self, bad_tenants: u32) -> Probability {
        if let Some(exact) = self.exact_total_loss(bad_tenants) {
            return Probability::ratio(exact.numer(), exact.denom());
        }
        let each = self.covers(bad_tenants).flat_map(|(cover, layers)| {
            iter::repeat_n(cover.all_of(cover.shard_size), layers as usize)
        });
        each.fold(Probability::ONE, Probability::times)
    }

    /// The chance of total loss with the first layer alone, the first two, and so on. After the
    /// last, the layers repeat.
    pub(crate) fn total_loss_by_layers(&self, bad_tenants: u32, layers: usize) -> Vec<Probability> {
        let losses: Vec<_> = (self.covers(bad_tenants))
            .map(|(cover, _)| (cover.workers, cover.all_of(cover.shard_size)))
            .collect();
        let loss_of = |workers| losses.iter().find(|&&(size, _)| size == workers);
        let each = self.layers().iter().cycle().take(layers).filter_map(|&n| loss_of(n));
        let so_far = each.scan(Probability::ONE, |product, &(_, loss)| {
            *product = product.times(loss);
            Some(*product)
        });
        so_far.collect()
    }
}

/// The distribution of the sum of two independent counts.
fn convolve(a: &[Probability], b: &[Probability]) -> Vec<Probability> {
    let chance = |sum: usize| {
        let low = sum.saturating_sub(b.len() - 1);
        let high = sum.min(a.len() - 1);
        let a = &a[low..=high];
        let b = &b[sum - high..=sum - low];
        Probability::sum_of_products(a.iter().copied().zip(b.iter().rev().copied()))
    };
    (0..a.len() + b.len() - 1).map(chance).collect()
}
