//! What `/v1` shows and does. The command line reads the same types back.

mod query;
mod tenants;
mod workers;

use http::StatusCode;
use serde::{Deserialize, Serialize};

pub(super) use query::Query;
pub use tenants::{Shards, TenantDetail, TenantState, shards, show_tenant};
pub(super) use tenants::{list_tenants, quarantine, release, tenant_states};
pub use workers::{Worker, WorkerState, Workers};
pub(super) use workers::{list_workers, set_drained};

use crate::fleet::Fleet;
use crate::telemetry::Event;

#[derive(Serialize, Deserialize)]
pub struct Error {
    #[serde(skip)]
    pub(super) status: StatusCode,
    pub error: String,
    pub help: String,
}

impl Error {
    pub(super) fn new(status: StatusCode, error: impl Into<String>, help: &str) -> Self {
        Self { status, error: error.into(), help: help.to_owned() }
    }
}

#[derive(Serialize)]
pub(super) struct Events {
    events: Vec<Event>,
}

pub(super) fn list_events(fleet: &Fleet, mut query: Query) -> Result<Events, Error> {
    let after = query.take("after", "an event's id", |text| text.parse().ok())?;
    query.finish()?;
    Ok(Events { events: fleet.events.after(after.unwrap_or(0), usize::MAX) })
}

/// An order is acknowledged only once it would survive a restart.
fn save(fleet: &Fleet) -> Result<(), Error> {
    fleet.save_verdicts().map_err(|cause| {
        let error = format!("the change is in force, but could not be saved: {cause}");
        Error::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            error,
            "make state_dir writable and repeat it, or a restart will undo it",
        )
    })
}
