//! Verdicts on patterns and clients: finding them, and putting them into words.

use http::Method;
use iris_core::Client;
use iris_server::admin::api::{Quarantine, QuarantineKind, QuarantineList, QuarantineState};

use super::evidence::describe_evidence;
use super::remote::Remote;

/// Enforced or not. A router that has not been upgraded yet lists none.
pub(super) async fn fetch(router: &Remote) -> Vec<Quarantine> {
    let list = router.call::<QuarantineList>(Method::GET, "/v1/quarantines?spared=true").await;
    list.unwrap_or_default().quarantines
}

/// Those whose id, pattern or client this is. A tenant can be named by an address, and comes first.
pub(super) fn matching(mut all: Vec<Quarantine>, text: &str) -> Vec<Quarantine> {
    let is_tenant = |one: &Quarantine| {
        one.kind == QuarantineKind::Tenant && one.tenant.as_deref() == Some(text)
    };
    let client =
        Client::parse(text).filter(|_| !all.iter().any(is_tenant)).map(|client| client.to_string());
    all.retain(|one| {
        one.id == text
            || one.pattern.as_deref() == Some(text)
            || (client.is_some() && one.client == client)
    });
    all
}

pub(super) fn subject(quarantine: &Quarantine) -> String {
    let Quarantine { tenant, pattern, client, .. } = quarantine;
    let parts = [("pattern", pattern), ("client", client), ("tenant", tenant)];
    let named =
        parts.into_iter().filter_map(|(kind, part)| Some(format!("{kind} {}", part.as_ref()?)));
    named.collect::<Vec<_>>().join(" of ")
}

pub(super) fn state(quarantine: &Quarantine) -> &'static str {
    match quarantine.state {
        QuarantineState::Quarantined => "quarantined",
        QuarantineState::Probation => "probation",
        QuarantineState::Spared => "spared",
    }
}

pub(super) fn describe(quarantine: &Quarantine) -> String {
    let Quarantine { id, pool, since, .. } = quarantine;
    let ends = |then: &str| {
        quarantine.until.as_ref().map(|time| format!(" {then} at {time}.")).unwrap_or_default()
    };
    let standing = match (quarantine.state, &quarantine.quarantine_pool) {
        (QuarantineState::Spared, _) => format!(
            "would be quarantined, but {}.{}",
            quarantine.spared.as_deref().unwrap_or_default(),
            ends("Without more harm, the case is dropped")
        ),
        (QuarantineState::Probation, _) => format!(
            "is on probation: its requests are let through again, and more harm returns it to quarantine.{}",
            ends("Otherwise it is normal")
        ),
        (QuarantineState::Quarantined, place) => {
            let fate = match (place, quarantine.kind) {
                (Some(place), _) => format!("go to pool {place}"),
                (None, QuarantineKind::Tenant) => "are kept to one worker".to_owned(),
                (None, _) => "get 429".to_owned(),
            };
            let (why, then) = match quarantine.manual {
                true => ("an operator ordered it", "It ends"),
                false => {
                    ("its requests crash or hang workers", "Without more harm, probation starts")
                }
            };
            format!(
                "is quarantined since {since}: {why}. Its requests {fate}.\n`iris release {id}` frees it.{}",
                ends(then)
            )
        }
    };

    let rule = quarantine
        .rule
        .as_ref()
        .map(|rule| format!("\nThis rule would block it for good:\n\n{rule}"));
    format!(
        "In pool {pool}, {} {standing}\n\n{}\n{}",
        subject(quarantine),
        describe_evidence(&quarantine.evidence),
        rule.unwrap_or_default()
    )
}
