//! Each tenant's traffic, from the router's access log in either of its formats.

use std::collections::BTreeMap;
use std::io;

use serde_json::{Deserializer, Map, Value};

use super::TrafficRow;
use crate::Error;

/// Every line has it, and no heading of a spreadsheet is likely to.
const MARKS: [&str; 2] = ["\"duration_ms\":", "duration_ms="];

/// What may be added up in place of the number of requests.
const FIGURES: [&str; 3] = ["duration_ms", "bytes_in", "bytes_out"];

pub(super) fn is_entry(line: &str) -> bool {
    MARKS.iter().any(|mark| line.contains(mark))
}

/// Lines that name no tenant are left out: the router's other messages, and a line that was cut off.
pub(super) fn read(
    lines: impl Iterator<Item = io::Result<String>>,
    figure: Option<&str>,
) -> Result<Vec<TrafficRow>, Error> {
    if let Some(figure) = figure.filter(|figure| !FIGURES.contains(figure)) {
        let help = format!(
            "leave out --traffic-column to count requests, or give one of {}",
            FIGURES.join(", ")
        );
        return Err(Error::new(format!("an access log has no figure {figure:?}"), help));
    }

    let mut rows = BTreeMap::new();
    for (number, line) in (1..).zip(lines) {
        let line = line.map_err(|error| {
            Error::new(
                format!("line {number} cannot be read: {error}"),
                "give the log as the router wrote it",
            )
        })?;
        let Some(entry) = Some(&*line).filter(|line| is_entry(line)).and_then(fields) else {
            continue;
        };
        let name = match entry.get("tenant") {
            Some(Value::String(name)) => name.clone(),
            _ => continue,
        };
        let traffic = match figure.map(|figure| entry.get(figure)) {
            None => Some(1.0),
            Some(Some(Value::String(text))) => text.parse().ok(),
            Some(value) => value.and_then(Value::as_f64),
        };
        let row = rows.entry(name.clone()).or_insert(TrafficRow { number, name, traffic: 0.0 });
        row.traffic += traffic.filter(|traffic| *traffic >= 0.0).unwrap_or(0.0);
    }
    Ok(rows.into_values().collect())
}

/// A log collector may have put a time or a name in front of the line.
fn fields(line: &str) -> Option<Map<String, Value>> {
    let as_json = line.find('{').and_then(|start| serde_json::from_str(&line[start..]).ok());
    as_json.or_else(|| pairs(line))
}

/// `key=value` pairs, with a value in quotes as in JSON.
fn pairs(line: &str) -> Option<Map<String, Value>> {
    let mut fields = Map::new();
    let mut rest = line;
    while let Some((before, after)) = rest.split_once('=') {
        let (value, length) = if after.starts_with('"') {
            let mut strings = Deserializer::from_str(after).into_iter::<String>();
            (strings.next()?.ok()?, strings.byte_offset())
        } else {
            let value = after.split(' ').next()?;
            (value.to_owned(), value.len())
        };
        fields.insert(before.rsplit(' ').next()?.to_owned(), value.into());
        rest = &after[length..];
    }
    Some(fields)
}
