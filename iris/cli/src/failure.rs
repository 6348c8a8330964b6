//! Why a command did not succeed, and the exit status that says so.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use iris_config::{Diagnostic, Invalid, Problem};
use iris_server::control::{ChangeError, Rejection};
use iris_server::process;
use iris_server::store::db;

use super::output::show;

pub(super) enum CommandError {
    /// Exit status 2.
    Usage(Vec<Diagnostic>),
    /// Exit status 1.
    Failed(Diagnostic),
    /// Another process has told why.
    Exited(u8),
}

impl CommandError {
    pub(super) fn usage(cause: impl Into<String>, help: &str) -> Self {
        Self::Usage(vec![Problem::new(cause, help).at(None)])
    }

    pub(super) fn into_cause(self) -> String {
        match self {
            Self::Usage(errors) => Invalid(errors).to_string(),
            Self::Failed(error) => Invalid::from(error).to_string(),
            Self::Exited(status) => format!("exit status {status}"),
        }
    }

    pub(super) fn failed(cause: impl Into<String>, help: &str) -> Self {
        Self::Failed(Problem::new(cause, help).at(None))
    }

    pub(super) fn unreadable(path: &Path, error: &io::Error) -> Self {
        let cause = format!("{} cannot be read: {error}", path.display());
        Self::usage(cause, "check the path and its permissions")
    }

    pub(super) fn report(self) -> ExitCode {
        let (errors, status) = match self {
            Self::Failed(error) => (vec![error], 1),
            Self::Usage(errors) => (errors, 2),
            Self::Exited(status) => (Vec::new(), status),
        };
        show(&errors);
        ExitCode::from(status)
    }
}

impl From<Invalid> for CommandError {
    fn from(Invalid(errors): Invalid) -> Self {
        Self::Usage(errors)
    }
}

impl From<Diagnostic> for CommandError {
    fn from(error: Diagnostic) -> Self {
        Self::Usage(vec![error])
    }
}

impl From<ChangeError> for CommandError {
    fn from(refusal: ChangeError) -> Self {
        let is_invalid = matches!(refusal, ChangeError::Invalid(_));
        let Invalid(mut errors) = refusal.explain();
        errors.pop_if(|_| !is_invalid).map_or(Self::Usage(errors), Self::Failed)
    }
}

impl From<db::Error> for CommandError {
    fn from(error: db::Error) -> Self {
        ChangeError::Store(error).into()
    }
}

impl From<io::Error> for CommandError {
    fn from(error: io::Error) -> Self {
        process::cannot_start(&error).into()
    }
}

pub(super) fn fail_for(rejected: impl IntoIterator<Item = Rejection>) -> Result<(), CommandError> {
    let errors = rejected.into_iter().flat_map(|Rejection { tenant, errors }| {
        let subject = if tenant.is_empty() {
            "rejected".to_owned()
        } else {
            format!("tenant {tenant} is rejected")
        };
        errors.into_iter().map(move |error| error.about(&subject))
    });
    Some(errors.collect::<Vec<_>>())
        .filter(|errors| !errors.is_empty())
        .map_or(Ok(()), |errors| Err(CommandError::Usage(errors)))
}
