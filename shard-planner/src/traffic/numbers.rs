//! Reading a column of numbers whose decimal mark may be a point or a comma.

use clap::ValueEnum;

use super::sheet::{RawRow, Sheet};
use crate::Error;

/// What separates thousands under either decimal mark.
const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum DecimalMark {
    Point,
    Comma,
}

/// One mark holds for the whole column, so `0,5` in one row settles `1,234` in another.
pub(super) fn read(sheet: &Sheet, mark: Option<DecimalMark>) -> Result<Vec<f64>, Error> {
    let under = |mark: DecimalMark| -> Result<Vec<_>, &RawRow> {
        sheet.entries.iter().map(|entry| mark.parse(&entry.traffic).ok_or(entry)).collect()
    };
    if let Some(mark) = mark {
        return under(mark).map_err(not_a_number);
    }
    match (under(DecimalMark::Point), under(DecimalMark::Comma)) {
        (Ok(values), Err(_)) | (Err(_), Ok(values)) => Ok(values),
        (Err(a), Err(b)) => Err(not_a_number(if a.row > b.row { a } else { b })),
        (Ok(point), Ok(comma)) => {
            // Where commas separate cells, a point is the decimal mark that CSV has by default.
            let is_plain = |entry: &RawRow| sheet.delimiter == b',' && !entry.traffic.contains(',');
            let mut readings = sheet.entries.iter().zip(point.iter().zip(&comma));
            match readings.find(|(entry, (point, comma))| point != comma && !is_plain(entry)) {
                None => Ok(point),
                Some((RawRow { row, traffic, .. }, (point, comma))) => Err(Error::new(
                    format!("row {row} has {traffic:?}, which may mean {point} or {comma}"),
                    "give --decimal-mark point or --decimal-mark comma",
                )),
            }
        }
    }
}

fn not_a_number(RawRow { row, traffic, .. }: &RawRow) -> Error {
    Error::new(
        format!("row {row} has {traffic:?} for its traffic"),
        "write a number of zero or more with no unit, and use one decimal mark in all rows",
    )
}

impl DecimalMark {
    fn parse(self, text: &str) -> Option<f64> {
        let (mark, thousands) = match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        };
        let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
        let groups: Vec<_> = whole.split(|c| c == thousands || SPACERS.contains(&c)).collect();
        if let [first, middle @ .., last] = &groups[..] {
            // In India, the groups before the last have two digits.
            let is_grouped = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3;
            if !is_grouped {
                return None;
            }
        }
        let point = if text.contains(mark) { "." } else { "" };
        let value: f64 = [&groups.concat(), point, fraction].concat().parse().ok()?;
        (value.is_finite() && value.is_sign_positive()).then_some(value)
    }
}
