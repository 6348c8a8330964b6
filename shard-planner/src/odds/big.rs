//! Big fractions with a bounded number of bits: an exact power has millions.

use num_bigint::BigUint;
use num_traits::One;

/// An `f64`'s 53 bits, with room for the 40 that the highest power loses.
pub(super) const WORKING_BITS: u64 = 128;

/// `digits / 2^places`.
#[derive(Clone)]
pub(super) struct Binary {
    pub(super) digits: BigUint,
    pub(super) places: i64,
}

impl Binary {
    pub(super) fn ratio(numerator: &BigUint, denominator: &BigUint, bits: u64) -> Self {
        let places = bits + denominator.bits().saturating_sub(numerator.bits());
        Self { digits: (numerator << places) / denominator, places: places as i64 }
    }

    /// Its relative error is a few times `exponent / 2^bits`.
    pub(super) fn pow(&self, exponent: u64, bits: u64) -> Self {
        let mut power = Self { digits: BigUint::one(), places: 0 };
        for bit in (0..u64::BITS - exponent.leading_zeros()).rev() {
            power = power.times(&power).cut_to(bits);
            if exponent >> bit & 1 == 1 {
                power = power.times(self).cut_to(bits);
            }
        }
        power
    }

    /// One minus it, for a number that is at most one.
    pub(super) fn complement(&self) -> Self {
        let places = self.places.min(2 * WORKING_BITS as i64);
        let digits = (BigUint::one() << places) - (&self.digits >> (self.places - places));
        Self { digits, places }
    }

    pub(super) fn cut_to(self, bits: u64) -> Self {
        let excess = self.digits.bits().saturating_sub(bits);
        Self { digits: self.digits >> excess, places: self.places - excess as i64 }
    }

    fn times(&self, other: &Self) -> Self {
        Self { digits: &self.digits * &other.digits, places: self.places + other.places }
    }
}

/// The number of ways to choose `k` of `n`.
pub(super) fn choose(n: u32, k: u32) -> BigUint {
    let Some(rest) = n.checked_sub(k) else { return BigUint::ZERO };
    // `num_integer::binomial` takes a greatest common divisor at every step, which is far slower.
    (0..k.min(rest)).fold(BigUint::one(), |ways, i| ways * (n - i) / (i + 1))
}
