//! A pool's `admission`, `growth` and `quarantine`, and the top-level `[events]`.

use std::time::Duration;

use iris_core::{AdmissionPolicy, GrowthPolicy, Mode, QuarantinePolicy};
use serde::{Deserialize, Deserializer};

use super::values::{self, Count};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AdmissionSyntax {
    strict: bool,
    #[serde(deserialize_with = "some_duration")]
    wait: Option<Duration>,
    throttle: Option<bool>,
}

fn some_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    values::duration_or_zero(input).map(Some)
}

impl AdmissionSyntax {
    pub(super) fn policy(&self) -> AdmissionPolicy {
        let throttle = self.throttle.unwrap_or(AdmissionPolicy::default().throttle);
        AdmissionPolicy { strict: self.strict, wait: self.wait, throttle }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct GrowthSyntax {
    factor: Option<Count<1, 16>>,
}

impl GrowthSyntax {
    pub(super) fn policy(&self) -> GrowthPolicy {
        self.factor
            .map_or_else(GrowthPolicy::default, |factor| GrowthPolicy { factor: factor.get() })
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct QuarantineSyntax {
    mode: ModeSyntax,
    #[serde(deserialize_with = "values::share")]
    max_share: f64,
    #[serde(deserialize_with = "values::duration")]
    quiet: Duration,
    #[serde(deserialize_with = "values::duration_or_zero")]
    probation: Duration,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ModeSyntax {
    Enforce,
    Observe,
    Off,
}

impl Default for QuarantineSyntax {
    fn default() -> Self {
        let QuarantinePolicy { max_share, quiet, probation, .. } = QuarantinePolicy::default();
        Self { mode: ModeSyntax::Enforce, max_share, quiet, probation }
    }
}

impl QuarantineSyntax {
    pub(super) fn policy(&self, has_pool: bool) -> QuarantinePolicy {
        let mode = match self.mode {
            ModeSyntax::Enforce => Mode::Enforce,
            ModeSyntax::Observe => Mode::Observe,
            ModeSyntax::Off => Mode::Off,
        };
        let Self { max_share, quiet, probation, .. } = *self;
        QuarantinePolicy { mode, max_share, quiet, probation, has_pool }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct EventsSyntax {
    pub(super) webhook: Option<Webhook>,
}

/// A URL that may hold a secret, so it is never shown.
pub struct Webhook(pub http::Uri);

impl std::fmt::Debug for Webhook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Webhook(..)")
    }
}

impl<'de> Deserialize<'de> for Webhook {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let is_usable = |url: &http::Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url
                    .authority()
                    .is_some_and(|at| iris_core::Host::parse(at.as_str().as_bytes()).is_some())
        };
        String::deserialize(input)?.parse().ok().filter(is_usable).map(Self).ok_or_else(|| {
            let help = "write it like \"https://alerts.example.com/iris\", without a user name";
            super::Problem::new("the webhook is not an http or https URL", help).for_serde()
        })
    }
}
