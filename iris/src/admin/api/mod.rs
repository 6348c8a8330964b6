//! What `/v1` shows and does. The command line reads the same types back.

mod changes;
mod query;
mod tenants;
mod workers;

use http::StatusCode;
use serde::{Deserialize, Serialize};

pub use changes::{Changed, ConfigState, Imported, MAX_BATCH, RejectedLine, RolledBack};
pub(super) use changes::{change_tenant, import, reload, roll_back, show_config};
pub(super) use query::Query;
pub use tenants::{Shards, Tenant, TenantDetail, TenantState, Tenants, shards, show_tenant};
pub(super) use tenants::{list_tenants, quarantine, release, tenant_states};
pub use workers::{Worker, WorkerState, Workers};
pub(super) use workers::{list_workers, set_drained};

use crate::config::Diagnostic;
use crate::fleet::{Fleet, Miss};
use crate::reload::Refusal;
use crate::store::db;
use crate::telemetry::Event;

#[derive(Serialize, Deserialize)]
pub struct Error {
    #[serde(skip)]
    pub(super) status: StatusCode,
    pub error: String,
    pub help: String,
    /// All that is wrong with a config, where the two above tell only the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diagnostics: Vec<Diagnostic>,
}

impl Error {
    pub(super) fn new(status: StatusCode, error: impl Into<String>, help: &str) -> Self {
        Self { status, error: error.into(), help: help.to_owned(), diagnostics: Vec::new() }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let status = match &refusal {
            Refusal::Invalid(_) => StatusCode::BAD_REQUEST,
            Refusal::Conflict(_) => StatusCode::CONFLICT,
            Refusal::NotFound(_) => StatusCode::NOT_FOUND,
            Refusal::Busy(_) | Refusal::Store(db::Error::Damaged(_)) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Refusal::Store(db::Error::Io(error))
                if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) =>
            {
                StatusCode::INSUFFICIENT_STORAGE
            }
            Refusal::System(_) | Refusal::Store(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let all = refusal.explain().0;
        let (error, help) = all.first().map_or(("", ""), |first| (first.message(), first.help()));
        let error = Self::new(status, error, help);
        Self {
            diagnostics: if status == StatusCode::BAD_REQUEST { all } else { Vec::new() },
            ..error
        }
    }
}

impl From<db::Error> for Error {
    fn from(error: db::Error) -> Self {
        Refusal::Store(error).into()
    }
}

impl From<Miss> for Error {
    fn from(_: Miss) -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the tenant cannot be loaded",
            "see /v1/config and the router's log",
        )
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
