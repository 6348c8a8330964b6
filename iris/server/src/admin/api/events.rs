//! `/v1/events`.

use serde::Serialize;

use super::{ApiError, Query};
use crate::telemetry::{EventRecord, Telemetry};

#[derive(Serialize)]
pub struct EventList {
    events: Vec<EventRecord>,
}

pub fn list_events(telemetry: &Telemetry, mut query: Query) -> Result<EventList, ApiError> {
    let after = query.take("after", "an event's id", |text| text.parse().ok())?;
    query.finish()?;
    Ok(EventList { events: telemetry.events.after(after.unwrap_or(0), usize::MAX) })
}
