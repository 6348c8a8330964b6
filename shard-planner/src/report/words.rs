//! Figures as people read them.

use crate::Probability;

/// Below this, a percentage has too many zeros to count.
const SMALLEST_PERCENTAGE: f64 = 1e-6;

/// "1 layer", "2,000 layers".
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// "1,234,567", from a whole number that is not negative.
pub(crate) fn grouped(number: impl ToString) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Three significant digits, or all the whole ones.
pub(crate) fn figure(value: f64) -> String {
    match value {
        0.0 => "0".to_owned(),
        100.0..1e15 => grouped(value.round()),
        1e-4..100.0 => {
            let decimals = (2.0 - value.log10().floor()) as usize;
            format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
        }
        _ => format!("{value:.2e}"),
    }
}

pub(crate) fn percent(share: f64) -> String {
    match figure(share * 100.0) {
        all if all == "100" && share < 1.0 => ">99.9%".to_owned(),
        figure => figure + "%",
    }
}

pub(crate) fn chance(probability: Probability) -> String {
    match probability.to_f64() {
        _ if probability == Probability::ZERO => percent(0.0),
        ..SMALLEST_PERCENTAGE => format!("{:.2}%", probability.by(100.0)),
        share => percent(share),
    }
}

/// An expected count, which may be too small for an `f64`.
pub(crate) fn expected(count: Probability) -> String {
    match count.to_f64() {
        0.0 if count > Probability::ZERO => format!("{count:.2}"),
        count => figure(count),
    }
}
