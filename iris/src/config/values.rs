//! Single values: durations, sizes, counts and networks. Each reader refuses what could not work.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;
use iris_core::Rate;
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::Problem;

/// Long enough for any use, and short enough to add to any clock.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

const KIB: usize = 1024;
const MIB: usize = KIB * KIB;

pub(super) fn read<'de, D: Deserializer<'de>, T>(
    input: D,
    what: &str,
    help: &str,
    convert: impl FnOnce(&Value) -> Option<T>,
) -> Result<T, D::Error> {
    let value = Value::deserialize(input)?;
    convert(&value).ok_or_else(|| Problem::new(format!("{value} is not {what}"), help).for_serde())
}

fn to_duration(value: &Value) -> Option<Duration> {
    humantime::parse_duration(value.as_str()?).ok().filter(|span| *span <= MAX_DURATION)
}

pub(super) fn duration_or_zero<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let help = "write a number and a unit in quotes, such as \"0s\", \"500ms\", \"30s\" or \"1h\"";
    read(input, "a duration of up to a year", help, to_duration)
}

pub(super) fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let help = "write a number and a unit in quotes, such as \"500ms\", \"30s\" or \"1h\"";
    read(input, "a duration between 1ms and a year", help, |value| {
        to_duration(value).filter(|span| span.as_millis() > 0)
    })
}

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

fn size<'de, D: Deserializer<'de>>(
    input: D,
    kib: RangeInclusive<usize>,
) -> Result<usize, D::Error> {
    let what = format!("a size between {}KiB and {}KiB", kib.start(), kib.end());
    let bytes = kib.start() * KIB..=kib.end() * KIB;
    read(input, &what, "write a size in that range, such as \"64KiB\"", |value| {
        to_size(value).filter(|size| bytes.contains(size))
    })
}

pub(super) fn head_size<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    size(input, 1..=1024)
}

pub(super) fn buffer_size<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    size(input, 0..=64 * 1024)
}

pub(super) fn cache_size<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    size(input, 64..=64 * MIB)
}

pub(super) fn taster_time<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    read(input, "a duration between 1s and a year", "write it like \"5s\"", |value| {
        to_duration(value).filter(|span| span.as_secs() > 0)
    })
}

pub(super) fn taster_size<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    size(input, 64 * KIB..=64 * MIB)
}

pub(super) fn body_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    read(input, "a size", "write it like \"10MiB\"", |value| {
        to_size(value).map(|size| Some(size as u64))
    })
}

pub(super) fn rate<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Rate>, D::Error> {
    read(input, "a rate", "write it like \"100/s\", \"600/m\" or \"5/10s\"", |value| {
        let (requests, period) = value.as_str()?.split_once('/')?;
        let count = if period.trim().starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
        let period = to_duration(&format!("{count}{}", period.trim()).into())
            .filter(|span| !span.is_zero())?;
        Some(Some(Rate {
            requests: requests.trim().parse().ok().filter(|&requests| requests > 0)?,
            period,
        }))
    })
}

/// A whole number within bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count<const MIN: u32 = 1, const MAX: u32 = 1_000_000_000>(pub u32);

impl<const MIN: u32, const MAX: u32> Count<MIN, MAX> {
    pub fn get(self) -> usize {
        self.0 as usize
    }
}

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for Count<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let what = format!("a whole number from {MIN} to {MAX}");
        read(input, &what, "write a number in that range, without quotes", |value| {
            u32::try_from(value.as_integer()?).ok().filter(|n| (MIN..=MAX).contains(n)).map(Self)
        })
    }
}

pub(super) fn share<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    read(input, "a share from 0 to 1", "write 0.2 for 20%", |value| {
        let share = value.as_float().or(value.as_integer().map(|whole| whole as f64));
        share.filter(|share| (0.0..=1.0).contains(share))
    })
}

/// An address to listen on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bind(pub(super) SocketAddr);

impl<'de> Deserialize<'de> for Bind {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let help = "write it like \"127.0.0.1:8080\", \"0.0.0.0:443\" or \"[::]:443\"";
        read(input, "an IP address and port", help, |value| value.as_str()?.parse().ok().map(Self))
    }
}

/// A network, or one address.
#[derive(Clone, Copy, Debug)]
pub struct Network(IpNet);

impl Network {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        read(input, "a network", "write it like \"10.0.0.0/8\" or \"2001:db8::1\"", |value| {
            let text = value.as_str()?;
            text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok().map(Self)
        })
    }
}
