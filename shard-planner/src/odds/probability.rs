//! A probability with the range that many layers need.

use std::fmt;

use num_bigint::BigUint;
use num_traits::ToPrimitive;
use serde::{Serialize, Serializer, ser};
use serde_json::value::RawValue;

use super::big::{Binary, WORKING_BITS};

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
const BIAS: i64 = f64::MAX_EXP as i64 - 1;

/// The exponent of zero: below every other, and two of it can still be added.
const NO_EXPONENT: i64 = i64::MIN / 4;

/// A probability with the precision of an `f64` that does not underflow: 200 layers reach 1e-782.
///
/// It prints in scientific notation, with the formatter's precision if one is given.
// The exponent comes first so that the derived order is the numeric one.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Probability {
    exponent: i64,
    /// From 1 up to 2, or zero.
    mantissa: f64,
}

impl Probability {
    pub(crate) const ZERO: Self = Self { exponent: NO_EXPONENT, mantissa: 0.0 };
    pub(crate) const ONE: Self = Self { exponent: 0, mantissa: 1.0 };

    /// The nearest `f64`, which is zero below about 2e-308.
    pub fn to_f64(self) -> f64 {
        self.mantissa * two_to(self.exponent)
    }

    /// The decimal logarithm, which is finite unless the event is impossible.
    pub fn log10(self) -> f64 {
        self.mantissa.log10() + self.exponent as f64 * std::f64::consts::LOG10_2
    }

    /// `value * 2^exponent`, for a value that is not negative.
    pub(crate) fn scaled(value: f64, exponent: i64) -> Self {
        if value < f64::MIN_POSITIVE {
            return Self::ZERO;
        }
        let own = (value.to_bits() >> FRACTION_BITS) as i64 - BIAS;
        Self { exponent: exponent + own, mantissa: value * two_to(-own) }
    }

    pub(super) fn certain_if(condition: bool) -> Self {
        if condition { Self::ONE } else { Self::ZERO }
    }

    pub(super) fn ratio(numerator: &BigUint, denominator: &BigUint) -> Self {
        Binary::ratio(numerator, denominator, WORKING_BITS).into()
    }

    pub(crate) fn times(self, other: Self) -> Self {
        Self::scaled(self.mantissa * other.mantissa, self.exponent + other.exponent)
    }

    /// The product with a count or a share. It may exceed one, as an expected number does.
    pub(crate) fn by(self, factor: f64) -> Self {
        self.times(Self::scaled(factor, 0))
    }

    pub(crate) fn at_most_one(self) -> Self {
        if self > Self::ONE { Self::ONE } else { self }
    }

    pub(crate) fn sum(terms: impl Iterator<Item = Self> + Clone) -> Self {
        Self::sum_of_products(terms.map(|term| (term, Self::ONE)))
    }

    /// No term is negative, so nothing cancels and each adds one rounding at most.
    pub(super) fn sum_of_products(pairs: impl Iterator<Item = (Self, Self)> + Clone) -> Self {
        let top = pairs.clone().map(|(a, b)| a.exponent + b.exponent).max().unwrap_or(0);
        let aligned =
            |(a, b): (Self, Self)| a.mantissa * b.mantissa * two_to(a.exponent + b.exponent - top);
        Self::scaled(pairs.map(aligned).sum(), top).at_most_one()
    }

    /// An `f64` near one, and the power of ten that it is to be multiplied by.
    fn decimal(self) -> (f64, i64) {
        if self == Self::ZERO || self.to_f64() > 0.0 {
            return (self.to_f64(), 0);
        }
        let tens = self.log10().floor() as i64;
        let tenth = Binary::ratio(&1u8.into(), &10u8.into(), WORKING_BITS);
        let unit = Self::from(tenth.pow(tens.unsigned_abs(), WORKING_BITS));
        (self.mantissa / unit.mantissa * two_to(self.exponent - unit.exponent), tens)
    }
}

/// Zero where it would be subnormal. `powi` is several times slower, in the planner's hottest loop.
fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((exponent + BIAS).clamp(0, 2 * BIAS) as u64) << FRACTION_BITS)
}

impl From<Binary> for Probability {
    fn from(number: Binary) -> Self {
        let Binary { digits, places } = number.cut_to(WORKING_BITS);
        Self::scaled(digits.to_f64().unwrap_or(0.0), -places)
    }
}

impl fmt::Display for Probability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, tens) = self.decimal();
        let text = match f.precision() {
            Some(precision) => format!("{value:.precision$e}"),
            None => format!("{value:e}"),
        };
        let (digits, exponent) = text.split_once('e').ok_or(fmt::Error)?;
        write!(f, "{digits}e{}", exponent.parse::<i64>().map_err(|_| fmt::Error)? + tens)
    }
}

/// A JSON number that keeps its exponent. A reader with only `f64` takes a tiny one as zero.
#[derive(Clone, Copy)]
pub(crate) struct Number(pub(crate) Probability);

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.decimal() {
            (value, 0) => value.serialize(serializer),
            _ => (RawValue::from_string(self.0.to_string()).map_err(ser::Error::custom)?)
                .serialize(serializer),
        }
    }
}
