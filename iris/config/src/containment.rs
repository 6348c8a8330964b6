//! A pool's `admission`, `growth` and `quarantine`.

use std::time::Duration;

use iris_core::{AdmissionPolicy, Exemptions, GrowthPolicy, Mode, Pattern, QuarantinePolicy};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::units::{Period, PeriodOrZero};
use super::values::{Count, Network, Share, json_schema_for, read};

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AdmissionSyntax {
    /// No tenant gets more than half of any worker, however idle.
    strict: bool,
    /// How long a request waits for a slot. "0s" never queues. By default 2.5 times the tenant's
    /// latency, from 1 s to 10 s.
    #[serde(with = "PeriodOrZero")]
    wait: Option<Duration>,
    /// Answer 429 to requests whose client and pattern mostly fail, to end retry storms.
    throttle: bool,
}

impl Default for AdmissionSyntax {
    fn default() -> Self {
        let AdmissionPolicy { strict, wait, throttle } = AdmissionPolicy::default();
        Self { strict, wait, throttle }
    }
}

impl AdmissionSyntax {
    pub(super) fn policy(&self) -> AdmissionPolicy {
        AdmissionPolicy { strict: self.strict, wait: self.wait, throttle: self.throttle }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct GrowthSyntax {
    /// A shard may grow to this many times its size. 1 turns growth off.
    factor: Count<1, 16>,
}

impl Default for GrowthSyntax {
    fn default() -> Self {
        Self { factor: Count(GrowthPolicy::default().factor as u32) }
    }
}

impl GrowthSyntax {
    pub(super) fn policy(&self) -> GrowthPolicy {
        GrowthPolicy { factor: self.factor.get() }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct QuarantineSyntax {
    /// "observe" names culprits and restrains none. "off" blames nobody.
    mode: ModeSyntax,
    /// The share of active tenants that verdicts may confine. One is always allowed.
    max_share: Share,
    /// Time without harm until probation. It doubles with each relapse.
    #[serde(with = "Period")]
    quiet: Duration,
    /// Time without a relapse until all is normal again.
    #[serde(with = "PeriodOrZero")]
    probation: Duration,
    /// Patterns that are named but never restrained, such as "POST /login" or "GET /users/*".
    exempt_patterns: Vec<PatternSyntax>,
    /// Networks whose clients are named but never restrained.
    exempt_clients: Vec<Network>,
}

struct PatternSyntax(Pattern);

impl<'de> Deserialize<'de> for PatternSyntax {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let help = "write a method and a path without a query, like \"GET /reports/*/export\"";
        read(input, "a pattern", help, |value| Pattern::parse(value.as_str()?.trim()).map(Self))
    }
}

json_schema_for!(PatternSyntax, { "type": "string", "pattern": "^ *[^ ]+ /" });

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ModeSyntax {
    Enforce,
    Observe,
    Off,
}

impl Default for QuarantineSyntax {
    fn default() -> Self {
        let QuarantinePolicy { max_share, quiet, probation, .. } = QuarantinePolicy::default();
        Self {
            mode: ModeSyntax::Enforce,
            max_share: Share(max_share),
            quiet,
            probation,
            exempt_patterns: Vec::new(),
            exempt_clients: Vec::new(),
        }
    }
}

impl QuarantineSyntax {
    pub(super) fn exemptions(&self) -> Exemptions {
        Exemptions {
            patterns: self.exempt_patterns.iter().map(|pattern| pattern.0).collect(),
            clients: self.exempt_clients.iter().map(Network::clients).collect(),
        }
    }

    pub(super) fn policy(&self, has_pool: bool) -> QuarantinePolicy {
        let mode = match self.mode {
            ModeSyntax::Enforce => Mode::Enforce,
            ModeSyntax::Observe => Mode::Observe,
            ModeSyntax::Off => Mode::Off,
        };
        let Self { max_share: Share(max_share), quiet, probation, .. } = *self;
        QuarantinePolicy { mode, max_share, quiet, probation, has_pool }
    }
}
