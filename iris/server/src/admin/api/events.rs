//! `/v1/events`.

use serde::Serialize;

use super::{Error, Query};
use crate::state::ServerState;
use crate::telemetry::Event;

#[derive(Serialize)]
pub struct Events {
    events: Vec<Event>,
}

pub fn list_events(server: &ServerState, mut query: Query) -> Result<Events, Error> {
    let after = query.take("after", "an event's id", |text| text.parse().ok())?;
    query.finish()?;
    Ok(Events { events: server.events.after(after.unwrap_or(0), usize::MAX) })
}
