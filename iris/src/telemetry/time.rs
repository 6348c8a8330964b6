//! The one way in which a moment is written.

use std::time::SystemTime;

/// RFC 3339 in UTC, to the millisecond. Such texts sort as their moments do.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}
