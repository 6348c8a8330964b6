//! Durations, sizes and rates.
//!
//! `BoundedDuration` and `Size` are spellings, for `#[serde(with)]`: each reads a field, and gives the schema
//! its form and its default.

use std::time::Duration;

use iris_core::Rate;
use serde::{Deserializer, Serialize as _, Serializer};
use toml::Value;

use super::values::{json_schema_for, read};

/// Long enough for any use, and short enough to add to any clock.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

const KIB: usize = 1024;
const MIB: usize = KIB * KIB;

pub(super) struct BoundedDuration<const MIN_MILLIS: u64>;
pub(super) type Period = BoundedDuration<1>;
pub(super) type PeriodOrZero = BoundedDuration<0>;
pub(super) type TasterPeriod = BoundedDuration<1000>;

impl<const MIN_MILLIS: u64> BoundedDuration<MIN_MILLIS> {
    pub(super) fn deserialize<'de, D: Deserializer<'de>, T: From<Duration>>(
        input: D,
    ) -> Result<T, D::Error> {
        let least = Duration::from_millis(MIN_MILLIS);
        let what = format!("a duration between {} and a year", spell_duration(least));
        let help = "write a number and a unit in quotes, such as \"500ms\", \"30s\" or \"1h\"";
        read(input, &what, help, |value| {
            to_duration(value.as_str()?).filter(|span| *span >= least).map(T::from)
        })
    }

    pub(super) fn serialize<S: Serializer>(
        span: &(impl Copy + Into<Option<Duration>>),
        output: S,
    ) -> Result<S::Ok, S::Error> {
        (*span).into().map(spell_duration).serialize(output)
    }
}

json_schema_for!(BoundedDuration<const MIN_MILLIS: u64>, { "type": "string", "pattern": "^ *[0-9]" });

fn to_duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(text).ok().filter(|span| *span <= MAX_DURATION)
}

/// In one unit, where `humantime` would write "1m 15s".
pub(super) fn spell_duration(span: Duration) -> String {
    match span.as_secs() {
        _ if span.subsec_millis() > 0 => format!("{}ms", span.as_millis()),
        seconds @ 1.. if seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        seconds => format!("{seconds}s"),
    }
}

pub(super) struct Size<const MIN_KIB: usize, const MAX_KIB: usize>;
pub(super) type HeadSize = Size<1, 1024>;
pub(super) type BufferSize = Size<0, { 64 * KIB }>;
pub(super) type BodySize = Size<0, { KIB * MIB }>;
pub(super) type SpoolSize = Size<0, { KIB * MIB }>;
pub(super) type CacheSize = Size<64, { 64 * MIB }>;
pub(super) type TasterSize = Size<{ 64 * KIB }, { 64 * MIB }>;

impl<const MIN_KIB: usize, const MAX_KIB: usize> Size<MIN_KIB, MAX_KIB> {
    pub(super) fn deserialize<'de, D: Deserializer<'de>, T: From<usize>>(
        input: D,
    ) -> Result<T, D::Error> {
        let least = MIN_KIB * KIB;
        let most = MAX_KIB * KIB;
        let what = format!("a size between {} and {}", spell_size(least), spell_size(most));
        read(input, &what, "write a size in that range, such as \"64KiB\"", |value| {
            to_size(value).filter(|size| (least..=most).contains(size)).map(T::from)
        })
    }

    pub(super) fn serialize<S: Serializer>(
        size: &(impl Copy + Into<Option<usize>>),
        output: S,
    ) -> Result<S::Ok, S::Error> {
        (*size).into().map(spell_size).serialize(output)
    }
}

json_schema_for!(Size<const MIN_KIB: usize, const MAX_KIB: usize>, {
    "type": ["string", "integer"],
    "pattern": "^[0-9]+\\s*([KkMmGg][Ii]?)?[Bb]\\s*$",
    "minimum": MIN_KIB * KIB,
    "maximum": MAX_KIB * KIB,
});

fn to_size(value: &Value) -> Option<usize> {
    let Some(text) = value.as_str() else { return value.as_integer()?.try_into().ok() };
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let unit = match unit.trim().to_ascii_lowercase().as_str() {
        "b" => 1,
        "kb" => 1000,
        "kib" => KIB,
        "mb" => 1000 * 1000,
        "mib" => MIB,
        "gb" => 1000 * 1000 * 1000,
        "gib" => KIB * MIB,
        _ => return None,
    };
    number.parse::<usize>().ok()?.checked_mul(unit)
}

fn spell_size(bytes: usize) -> String {
    let units = [(KIB * MIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")];
    let whole = units.into_iter().find(|&(unit, _)| bytes >= unit && bytes.is_multiple_of(unit));
    let (unit, name) = whole.unwrap_or((1, "B"));
    format!("{}{name}", bytes / unit)
}

#[derive(Clone, Copy)]
pub(super) struct RateLimit(pub(super) Rate);

impl<'de> serde::Deserialize<'de> for RateLimit {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        read(input, "a rate", "write it like \"100/s\", \"600/m\" or \"5/10s\"", |value| {
            let (requests, period) = value.as_str()?.split_once('/')?;
            let period = period.trim();
            let count = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
            Some(Self(Rate {
                requests: requests.trim().parse().ok().filter(|&requests| requests > 0)?,
                period: to_duration(&format!("{count}{period}")).filter(|span| !span.is_zero())?,
            }))
        })
    }
}

json_schema_for!(RateLimit, { "type": "string", "pattern": "[0-9] */" });
