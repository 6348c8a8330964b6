//! `/v1/events` and `/v1/incidents`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiError, Query};
use crate::telemetry::{EventRecord, Incident, Telemetry};

#[derive(Serialize)]
pub struct EventList {
    events: Vec<EventRecord>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Incidents")]
pub struct IncidentList {
    /// Oldest first.
    pub incidents: Vec<Incident>,
}

pub fn list_incidents(telemetry: &Telemetry, mut query: Query) -> Result<IncidentList, ApiError> {
    let after = query.take("after", "an incident's id", |text| text.parse().ok())?;
    query.finish()?;
    Ok(IncidentList { incidents: telemetry.incidents.after(after.unwrap_or(0)) })
}

pub fn list_events(telemetry: &Telemetry, mut query: Query) -> Result<EventList, ApiError> {
    let after = query.take("after", "an event's id", |text| text.parse().ok())?;
    query.finish()?;
    Ok(EventList { events: telemetry.events.after(after.unwrap_or(0), usize::MAX) })
}
