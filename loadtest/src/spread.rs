use std::fmt;

use serde::Serialize;

/// The median and range of some measurements.
#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    /// All three are NaN if there are no values.
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let (at, last) =
            (|n: usize| values.get(n).copied().unwrap_or(f64::NAN), values.len().saturating_sub(1));
        Self { median: at(last / 2).midpoint(at(last.div_ceil(2))), min: at(0), max: at(last) }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (digits, width) = (f.precision().unwrap_or(2), f.width().unwrap_or(0));
        let Self { median, min, max } = self;
        write!(f, "{:width$}", format!("{median:.digits$} ({min:.digits$} to {max:.digits$})"))
    }
}
