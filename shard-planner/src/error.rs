//! Input that has no answer.

use std::fmt::Display;
use std::ops::RangeInclusive;

/// Impossible input: what is wrong, and what to change.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    cause: String,
    help: String,
}

impl Error {
    /// What to change.
    pub fn help(&self) -> &str {
        &self.help
    }

    pub(crate) fn new(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { cause: cause.into(), help: help.into() }
    }
}

pub(crate) fn within<T: Display + PartialOrd>(
    what: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Error> {
    if range.contains(&value) {
        return Ok(());
    }
    let help = format!("keep it between {} and {}", range.start(), range.end());
    Err(Error::new(format!("{what} cannot be {value}"), help))
}
