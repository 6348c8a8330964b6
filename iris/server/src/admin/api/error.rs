//! How a request fails: a status, what went wrong, and what to change.

use http::StatusCode;
use iris_config::Diagnostic;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::control::{ChangeError, DiagnosticSchema};
use crate::state::Miss;
use crate::store::db;

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ApiError {
    #[serde(skip)]
    pub(in crate::admin) status: StatusCode,
    /// What is wrong.
    pub error: String,
    /// What to change.
    pub help: String,
    /// All that is wrong with a config.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<DiagnosticSchema>")]
    pub diagnostics: Vec<Diagnostic>,
}

impl ApiError {
    pub(in crate::admin) fn new(status: StatusCode, error: impl Into<String>, help: &str) -> Self {
        Self { status, error: error.into(), help: help.to_owned(), diagnostics: Vec::new() }
    }

    pub(in crate::admin) fn invalid(error: impl Into<String>, help: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error, help)
    }

    pub(in crate::admin) fn bug(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string(), "this is a bug in IRIS")
    }

    pub(super) fn no_tenant(error: String) -> Self {
        Self::new(StatusCode::NOT_FOUND, error, "give a tenant's name, as /v1/tenants lists it")
    }
}

impl From<ChangeError> for ApiError {
    fn from(error: ChangeError) -> Self {
        use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let status = match &error {
            ChangeError::Invalid(_) => StatusCode::BAD_REQUEST,
            ChangeError::Conflict(_) => StatusCode::CONFLICT,
            ChangeError::NotFound(_) => StatusCode::NOT_FOUND,
            ChangeError::Busy(_) | ChangeError::Store(db::Error::Damaged(_)) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            ChangeError::Store(db::Error::Io(error))
                if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) =>
            {
                StatusCode::INSUFFICIENT_STORAGE
            }
            ChangeError::System(_) | ChangeError::Store(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };

        let all = error.explain().0;
        let (error, help) = all.first().map_or(("", ""), |first| (first.message(), first.help()));
        let error = Self::new(status, error, help);
        Self {
            diagnostics: if status == StatusCode::BAD_REQUEST { all } else { Vec::new() },
            ..error
        }
    }
}

impl From<db::Error> for ApiError {
    fn from(error: db::Error) -> Self {
        ChangeError::Store(error).into()
    }
}

impl From<Miss> for ApiError {
    fn from(_: Miss) -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the tenant cannot be loaded",
            "see /v1/config and the router's log",
        )
    }
}
