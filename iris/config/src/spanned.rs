//! A value and its place in the file. The TOML crate's own type has no schema; this one has that
//! of its value.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(super) struct Spanned<T>(#[schemars(with = "T")] toml::Spanned<T>);

impl<T> Spanned<T> {
    pub(super) fn span(&self) -> Range<usize> {
        self.0.span()
    }

    pub(super) fn get_ref(&self) -> &T {
        self.0.get_ref()
    }

    pub(super) fn into_inner(self) -> T {
        self.0.into_inner()
    }
}
