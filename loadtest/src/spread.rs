use std::fmt;

use serde::Serialize;

/// The median, middle half and range of some measurements.
#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub median: f64,
    pub quartiles: [f64; 2],
    pub min: f64,
    pub max: f64,
}

impl Spread {
    /// All are NaN if there are no values.
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let at = |n: usize| values.get(n).copied().unwrap_or(f64::NAN);
        let last = values.len().saturating_sub(1);
        let quartile = |n: usize| at(last * n / 4).midpoint(at((last * n).div_ceil(4)));
        Self { median: quartile(2), quartiles: [1, 3].map(quartile), min: at(0), max: at(last) }
    }
}

/// The median with the range, or in the alternate form with the middle half.
impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(2);
        let width = f.width().unwrap_or(0);
        let [low, high] = if f.alternate() { self.quartiles } else { [self.min, self.max] };
        let median = self.median;
        write!(f, "{:width$}", format!("{median:.digits$} ({low:.digits$} to {high:.digits$})"))
    }
}
