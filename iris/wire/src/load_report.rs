//! ORCA load reports, which workers put in the headers or trailers of responses.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::HeaderMap;
use prost::Message;

pub use crate::http::{BINARY_LOAD_FIELD as BINARY_FIELD, TEXT_LOAD_FIELD as TEXT_FIELD};

/// The part of `xds.data.orca.v3.OrcaLoadReport` that is used. Zero means not reported.
#[derive(Message)]
struct Report {
    #[prost(double, tag = "1")]
    cpu: f64,
    #[prost(double, tag = "2")]
    memory: f64,
    #[prost(double, tag = "9")]
    application: f64,
}

/// How busy the worker says it is, where 1 is fully. `None` if the field is no readable report.
pub fn utilization(name: &str, value: &[u8]) -> Option<f32> {
    let value = str::from_utf8(value).ok()?.trim();
    let report = if name.eq_ignore_ascii_case(BINARY_FIELD) {
        from_binary(value)?
    } else {
        match value.split_once(' ').filter(|_| name.eq_ignore_ascii_case(TEXT_FIELD))? {
            ("TEXT", pairs) => from_pairs(pairs.split(',').filter_map(|pair| {
                let (key, number) = pair.split_once(['=', ':'])?;
                Some((key.trim(), number.trim().parse().ok()?))
            })),
            ("JSON", text) => {
                let object: serde_json::Map<_, _> = serde_json::from_str(text).ok()?;
                from_pairs(object.iter().filter_map(|(key, n)| Some((key.as_str(), n.as_f64()?))))
            }
            ("BIN", text) => from_binary(text)?,
            _ => return None,
        }
    };
    // The application's own figure, if it gives one, stands in for the CPU's.
    let work = if report.application > 0.0 { report.application } else { report.cpu };
    [work, report.memory]
        .into_iter()
        .filter(|value| *value >= 0.0)
        .reduce(f64::max)
        .map(|v| v as f32)
}

pub fn utilization_in(fields: &HeaderMap) -> Option<f32> {
    let read = |name| utilization(name, fields.get(name)?.as_bytes());
    read(BINARY_FIELD).or_else(|| read(TEXT_FIELD))
}

fn from_binary(text: &str) -> Option<Report> {
    Report::decode(&STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?[..]).ok()
}

fn from_pairs<'a>(pairs: impl Iterator<Item = (&'a str, f64)>) -> Report {
    let mut report = Report { cpu: f64::NAN, memory: f64::NAN, application: f64::NAN };
    for (key, value) in pairs {
        match key {
            "cpu_utilization" | "cpuUtilization" => report.cpu = value,
            "mem_utilization" | "memUtilization" => report.memory = value,
            "application_utilization" | "applicationUtilization" => report.application = value,
            _ => {}
        }
    }
    report
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_report_is_read_and_nonsense_is_ignored() {
        for (value, expected) in [
            ("TEXT cpu_utilization=0.3, mem_utilization=0.8", Some(0.8)),
            ("TEXT cpu_utilization:0.9,application_utilization:0.5, named_metrics.a=7", Some(0.5)),
            ("TEXT cpu_utilization=1.5, application_utilization=NaN", Some(1.5)),
            ("TEXT cpu_utilization=-1, mem_utilization=NaN", None),
            (r#"JSON {"cpu_utilization":0.3,"named_metrics":{"a":1}}"#, Some(0.3)),
            ("JSON [", None),
            ("cpu_utilization=0.3", None),
        ] {
            assert_eq!(utilization("Endpoint-Load-Metrics", value.as_bytes()), expected, "{value}");
        }
        // Field 1 is 0.25 and field 2 is 0.5; then field 9 alone is 0.75.
        for (value, expected) in [
            ("CQAAAAAAANA/EQAAAAAAAOA/", 0.5),
            ("SQAAAAAAAOg/GAE=", 0.75),
            ("SQAAAAAAAOg/GAE", 0.75),
        ] {
            assert_eq!(utilization(BINARY_FIELD, value.as_bytes()), Some(expected), "{value}");
        }
    }
}
