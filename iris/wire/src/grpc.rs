//! The fields in which gRPC carries a call's result and deadline.

use std::time::Duration;

use http::{HeaderMap, HeaderValue};

pub const STATUS: &str = "grpc-status";
pub const TIMEOUT: &str = "grpc-timeout";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    pub const UNAVAILABLE: Self = Self(14);

    pub fn parse(value: &[u8]) -> Option<Self> {
        str::from_utf8(value).ok()?.parse().ok().map(Self)
    }

    pub fn of(fields: &HeaderMap) -> Option<Self> {
        Self::parse(fields.get(STATUS)?.as_bytes())
    }

    /// Those that stand for an HTTP status of 500 or more: UNKNOWN, DEADLINE_EXCEEDED, UNIMPLEMENTED,
    /// INTERNAL, UNAVAILABLE and DATA_LOSS.
    pub fn is_server_error(self) -> bool {
        matches!(self.0, 2 | 4 | 12..=15)
    }

    /// `message` must need no percent-encoding.
    pub fn to_trailers(self, message: &'static str) -> HeaderMap {
        let mut trailers = HeaderMap::new();
        trailers.insert(STATUS, u16::from(self.0).into());
        trailers.insert("grpc-message", HeaderValue::from_static(message));
        trailers
    }
}

/// A number of at most eight digits, and a letter for its unit.
pub fn parse_timeout(value: &[u8]) -> Option<Duration> {
    let (unit, digits) = value.split_last()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_has_a_number_and_a_unit() {
        assert_eq!(parse_timeout(b"1500m"), Some(Duration::from_millis(1500)));
        assert_eq!(parse_timeout(b"2M"), Some(Duration::from_secs(120)));
        for invalid in ["", "S", "15", "-1S", "99999999999S", "1 S"] {
            assert_eq!(parse_timeout(invalid.as_bytes()), None, "{invalid}");
        }
    }
}
