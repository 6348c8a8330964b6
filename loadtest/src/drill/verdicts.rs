//! What IRIS decided in a drill.

use anyhow::Result;
use iris_core::sim::Scenario;
use iris_core::{Client, Pattern, Subject};
use serde::Serialize;
use serde_json::Value;

use crate::proxy::Proxy;

#[derive(Serialize)]
pub struct Verdicts {
    /// All that was quarantined, in words.
    pub subjects: Vec<String>,
    /// Verdicts that restrain only a bad tenant, or only the fault's requests.
    pub culprits_quarantined: usize,
    pub others_quarantined: usize,
    /// Crashes and hangs that it reported.
    pub alarms: usize,
    /// At the end, nothing is held against any bad tenant, and each has its usual number of workers.
    pub back_to_normal: bool,
}

impl Verdicts {
    pub async fn read(proxy: &Proxy, scenario: &Scenario) -> Result<Self> {
        let events = proxy.admin("/v1/events").await?;
        let mut subjects = Vec::new();
        let mut alarms = 0;
        for event in events["events"].as_array().into_iter().flatten() {
            let kind = event["kind"].as_str().unwrap_or_default();
            alarms += usize::from(matches!(kind, "worker_crashed" | "worker_hung"));
            if kind.ends_with("_quarantined") && !subjects.contains(&subject_of(event)) {
                subjects.push(subject_of(event));
            }
        }

        let mut back_to_normal = true;
        for name in scenario.culprits().into_iter().map(Scenario::tenant_name) {
            let tenant = proxy.admin(&format!("/v1/tenants/{name}")).await?;
            let count = |key: &str| tenant[key].as_array().map_or(0, Vec::len);
            back_to_normal &= tenant["state"] == "normal"
                && count("quarantines") == 0
                && count("workers") == scenario.layers * scenario.shard_size;
        }

        let guilty = subjects.iter().filter(|subject| scenario.is_guilty(subject)).count();
        Ok(Self {
            subjects: subjects.iter().map(Subject::to_string).collect(),
            culprits_quarantined: guilty,
            others_quarantined: subjects.len() - guilty,
            alarms,
            back_to_normal,
        })
    }
}

fn subject_of(event: &Value) -> Subject {
    Subject {
        tenant: event["tenant"].as_str().map(Into::into),
        pattern: event["pattern"].as_str().and_then(|text| Pattern::from_parts(text, 0)),
        client: event["client"].as_str().and_then(Client::parse),
    }
}
