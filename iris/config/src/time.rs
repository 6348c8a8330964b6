//! The one way in which a moment is written, and the core's clock, which starts at the Unix epoch.

use std::time::{SystemTime, UNIX_EPOCH};

use iris_core::Time;

/// RFC 3339 in UTC, to the millisecond. Such texts sort as their moments do.
pub fn format_system_time(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

pub fn timestamp(time: Time) -> String {
    format_system_time(UNIX_EPOCH + time.since(Time::ZERO))
}

pub fn parse_timestamp(text: &str) -> Option<Time> {
    humantime::parse_rfc3339(text).ok().map(on_core_clock)
}

pub fn on_core_clock(time: SystemTime) -> Time {
    Time::ZERO + time.duration_since(UNIX_EPOCH).unwrap_or_default()
}
