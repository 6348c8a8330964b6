//! Which workers of one layer the bad tenants' shards cover.
//!
//! Inclusion and exclusion adds huge terms of alternating sign to get a tiny sum, so it is done in
//! big integers. In floats it goes negative.

use num_bigint::{BigInt, BigUint};
use num_rational::Ratio;
use num_traits::{Signed, Zero};

use super::Probability;
use super::big::{Binary, WORKING_BITS, choose};

/// Bounds the rounding of a sum beside its largest term: 20 bits for the power, 45 for the terms.
const ROUNDING_BITS: u64 = 72;

/// A sum is accepted once this many of its bits are beyond the reach of rounding.
const CERTAIN_BITS: u64 = 64;

/// Each bad tenant draws `shard_size` of `workers`, uniformly and independently.
#[derive(Clone, Copy)]
pub(crate) struct Cover {
    pub(crate) workers: u32,
    pub(crate) shard_size: u32,
    pub(crate) bad_tenants: u32,
}

impl Cover {
    /// The chance that `given` workers, no more than a shard, are all in some bad tenant's shard.
    pub(crate) fn all_of(self, given: u32) -> Probability {
        if self.bad_tenants == 0 {
            return if given == 0 { Probability::ONE } else { Probability::ZERO };
        }
        let spared = 1.0 - f64::from(self.shard_size) / f64::from(self.workers);
        let spared = spared.powf(self.bad_tenants.into());
        let bits_of = |factor: f64| (f64::from(given) * factor.log2().abs()).ceil() as u64;
        // No term exceeds (1 + spared)^given, and the sum is below (1 - spared)^given.
        let needed = bits_of(1.0 + spared) + ROUNDING_BITS + CERTAIN_BITS;
        let mut places = needed + bits_of(1.0 - spared) * 3 / 2 + CERTAIN_BITS;
        // It ends, because the sum is positive: one bad shard alone can cover them.
        loop {
            let sum = self.alternating_sum(given, places);
            if sum.is_positive() && sum.bits() >= needed {
                return Binary { digits: sum.into_parts().1, places: places as i64 }.into();
            }
            places *= 2;
        }
    }

    /// The chance that at least one of `given` workers is covered.
    pub(super) fn any_of(self, given: u32) -> Probability {
        self.none_of(given).complement().into()
    }

    /// The chance of each number of covered workers in another tenant's shard, from none to all.
    pub(super) fn overlap(self) -> Vec<Probability> {
        let exactly = |covered| {
            let spared = self.shard_size - covered;
            let chance = Probability::from(self.none_of(spared));
            if chance == Probability::ZERO {
                return chance;
            }
            // Given that they miss the spared workers, bad tenants draw from the rest.
            let rest = Self { workers: self.workers - spared, ..self }.all_of(covered);
            let ways = Probability::ratio(&choose(self.shard_size, covered), &1u8.into());
            chance.times(rest).times(ways)
        };
        (0..=self.shard_size).map(exactly).collect()
    }

    /// [`Self::all_of`] a whole shard, with nothing rounded.
    pub(super) fn exact_loss(self) -> Ratio<BigUint> {
        let Self { workers, shard_size, bad_tenants } = self;
        let term = |i| choose(shard_size, i) * choose(workers - i, shard_size).pow(bad_tenants);
        let every_other = |first| (first..=shard_size).step_by(2).map(term).sum::<BigUint>();
        Ratio::new(every_other(0) - every_other(1), term(0))
    }

    fn none_of(self, given: u32) -> Binary {
        let Self { workers, shard_size, bad_tenants } = self;
        let missing = choose(workers - shard_size, given);
        let all = choose(workers, given);
        Binary::ratio(&missing, &all, WORKING_BITS).pow(bad_tenants.into(), WORKING_BITS)
    }

    /// The sum over `i` of `(-1)^i * C(given, i) * none_of(i)`, times `2^places`.
    fn alternating_sum(self, given: u32, places: u64) -> BigInt {
        let mut term = BigUint::from(1u8) << places;
        let mut sums = [term.clone(), BigUint::ZERO];
        for i in 0..given {
            term = self.spare_one_more(term * (given - i), self.workers - i, places) / (i + 1);
            if term.is_zero() {
                break;
            }
            sums[(i as usize + 1) % 2] += &term;
        }
        let [even, odd] = sums.map(BigInt::from);
        even - odd
    }

    /// Multiplies by the chance that all bad tenants, drawing from `left` workers, miss a given one.
    fn spare_one_more(self, term: BigUint, left: u32, places: u64) -> BigUint {
        let outside = BigUint::from(left - self.shard_size);
        let all = BigUint::from(left);
        if all.bits() * u64::from(self.bad_tenants) <= places {
            return term * outside.pow(self.bad_tenants) / all.pow(self.bad_tenants);
        }
        let chance = Binary::ratio(&outside, &all, places).pow(self.bad_tenants.into(), places);
        (term * chance.digits) >> chance.places
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounded_sums_agree_with_exact_fractions() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let workers = rng.u32(1..300);
            let shard_size = rng.u32(1..=workers.min(40));
            let cover = Cover { workers, shard_size, bad_tenants: rng.u32(0..60) };
            let exact = cover.exact_loss();
            let exact = Probability::ratio(exact.numer(), exact.denom()).to_f64();
            let bounded = cover.all_of(shard_size).to_f64();
            assert!((bounded - exact).abs() <= exact * f64::EPSILON, "{bounded} and {exact}");
        }
    }
}
