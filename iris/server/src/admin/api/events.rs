//! `/v1/events`.

use serde::Serialize;

use super::{Error, Query};
use crate::telemetry::{Event, Telemetry};

#[derive(Serialize)]
pub struct Events {
    events: Vec<Event>,
}

pub fn list_events(telemetry: &Telemetry, mut query: Query) -> Result<Events, Error> {
    let after = query.take("after", "an event's id", |text| text.parse().ok())?;
    query.finish()?;
    Ok(Events { events: telemetry.events.after(after.unwrap_or(0), usize::MAX) })
}
