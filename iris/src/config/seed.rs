//! The secret that placement is keyed with.

use std::fmt;

use toml::Value;

use super::diagnostic::Checker;
use super::spanned::Spanned;

const DEFAULT_SEED: &str = "iris";

const HELP: &str =
    "set seed, or IRIS_SEED, to a long random secret in quotes, the same on every router";

pub fn seed_from_env() -> Option<String> {
    std::env::var("IRIS_SEED").ok().filter(|seed| !seed.is_empty())
}

pub struct Seed(String);

impl Seed {
    /// Whether it is the default, which anyone knows.
    pub fn is_public(&self) -> bool {
        self.0 == DEFAULT_SEED
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// `written` is any value, so that no message about its type can show it.
    pub(super) fn check(
        written: Option<&Spanned<Value>>,
        from_env: Option<String>,
        has_tenancy: bool,
        checker: &mut Checker<'_>,
    ) -> Self {
        let from_file = written.map(|seed| {
            let text = seed.get_ref().as_str().unwrap_or_default();
            if text.is_empty() {
                checker.error(seed.span(), "the seed is empty or not text", HELP);
            }
            text.to_owned()
        });
        Self(from_env.or(from_file).unwrap_or_else(|| {
            if has_tenancy {
                let cause = "tenancy is set up but there is no seed, \
                             so anyone could pick a name that shares a victim's shards";
                checker.error(0..0, cause, HELP);
            }
            DEFAULT_SEED.to_owned()
        }))
    }
}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Seed(..)")
    }
}
