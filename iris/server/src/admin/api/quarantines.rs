//! `/v1/quarantines`: the verdicts on tenants, patterns and clients.

use std::cmp::Reverse;

use http::StatusCode;
use iris_config::time::timestamp;
use iris_core::{Subject, SubjectKind, TenantState, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rule::blocking_rule;
use super::{ApiError, Query, save};
use crate::state::{RuntimePool, ServerState, describe_withheld};
use crate::store::verdicts::Evidence;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Quarantines")]
pub struct QuarantineList {
    /// Newest first.
    pub quarantines: Vec<Quarantine>,
}

/// A verdict on the requests that have all of `tenant`, `pattern` and `client` that are not null.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Quarantine {
    /// The same on every router, and after a restart.
    pub id: String,
    pub kind: QuarantineKind,
    pub pool: String,
    pub tenant: Option<String>,
    pub pattern: Option<String>,
    pub client: Option<String>,
    pub state: QuarantineState,
    /// An operator passed it.
    pub manual: bool,
    /// Why it is not enforced.
    pub spared: Option<String>,
    #[schemars(extend("format" = "date-time"))]
    pub since: String,
    /// When its state ends, if nothing more happens.
    #[schemars(extend("format" = "date-time"))]
    pub until: Option<String>,
    /// The pool that serves its requests meanwhile.
    pub quarantine_pool: Option<String>,
    /// Config text that would block a pattern's or a client's requests for good.
    pub rule: Option<String>,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum QuarantineKind {
    Tenant,
    Pattern,
    Client,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum QuarantineState {
    Quarantined,
    Probation,
    Spared,
}

pub fn list_quarantines(
    server: &ServerState,
    mut query: Query,
) -> Result<QuarantineList, ApiError> {
    let with_spared = query.flag("spared")?;
    let limit = query.take("limit", "a number", |text| text.parse().ok())?;
    query.finish()?;
    let mut quarantines = find(server, |_, _, state| with_spared || state != TenantState::Suspect)?;
    quarantines.truncate(limit.unwrap_or(usize::MAX));
    Ok(QuarantineList { quarantines })
}

/// Answers with what it has released.
pub fn release_quarantine(
    server: &ServerState,
    id: &str,
    query: Query,
) -> Result<Quarantine, ApiError> {
    query.finish()?;
    let Some(found) = find(server, |pool, subject, _| id_of(pool, subject) == id)?.pop() else {
        let help = "give an id as /v1/quarantines lists it";
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            format!("there is no quarantine {id:?}"),
            help,
        ));
    };

    server.snapshots.with_locked(|snapshot| {
        let pool = snapshot.pool(&found.pool)?;
        let (subject, _) =
            pool.routing.convicted().into_iter().find(|(one, _)| id_of(pool, one) == id)?;
        server.quarantines.share_release(pool, &subject);
        Some(pool.routing.release(subject))
    });
    save(&server.quarantines).map(|()| found)
}

/// Newest first.
pub(super) fn find(
    server: &ServerState,
    is_wanted: impl Fn(&RuntimePool, &Subject, TenantState) -> bool,
) -> Result<Vec<Quarantine>, ApiError> {
    let now = server.clock.now();
    let mut found = Vec::new();
    // The evidence may name workers of any snapshot but a later one.
    server.snapshots.with_locked(|snapshot| {
        for pool in &snapshot.pools {
            let place =
                pool.config.quarantine_pool.map(|place| &*snapshot.config.pools[place].name);
            for (subject, state) in pool.routing.convicted() {
                if is_wanted(pool, &subject, state) {
                    found.push((describe(pool, place, &subject, now), subject));
                }
            }
        }
    });

    let view = server.catalog.view();
    let mut quarantines = Vec::new();
    for (quarantine, subject) in found {
        let record = subject.tenant.as_deref().map(|name| view.record(name)).transpose()?.flatten();
        let rule = blocking_rule(&quarantine.id, &subject, record.map(|record| record.source));
        quarantines.push(Quarantine { rule, ..quarantine });
    }
    quarantines.sort_by_cached_key(|quarantine| Reverse(quarantine.since.clone()));
    Ok(quarantines)
}

fn id_of(pool: &RuntimePool, subject: &Subject) -> String {
    let wildcards = subject.pattern.map_or(0, |pattern| pattern.wildcards());
    let name = format!("{}\0{subject}\0{wildcards}", pool.config.name);
    format!("{:012x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 16)
}

fn describe(pool: &RuntimePool, place: Option<&str>, subject: &Subject, now: Time) -> Quarantine {
    let case = pool.routing.case(subject.clone(), now);
    let state = match case.state {
        TenantState::Quarantined => QuarantineState::Quarantined,
        TenantState::Probation => QuarantineState::Probation,
        TenantState::Suspect | TenantState::Normal => QuarantineState::Spared,
    };
    Quarantine {
        id: id_of(pool, subject),
        kind: match subject.kind() {
            SubjectKind::Tenant => QuarantineKind::Tenant,
            SubjectKind::Pattern => QuarantineKind::Pattern,
            SubjectKind::Client => QuarantineKind::Client,
        },
        pool: pool.config.name.clone(),
        tenant: subject.tenant.as_deref().map(str::to_owned),
        pattern: subject.pattern.map(|pattern| pattern.to_string()),
        client: subject.client.map(|client| client.to_string()),
        state,
        manual: case.verdict.is_some_and(|verdict| verdict.manual),
        spared: case.withheld.map(|why| describe_withheld(why).to_owned()),
        since: timestamp(case.since),
        until: case.improves_at.map(timestamp),
        quarantine_pool: place.filter(|_| state == QuarantineState::Quarantined).map(str::to_owned),
        rule: None,
        evidence: pool.describe_evidence(&case.evidence),
    }
}
