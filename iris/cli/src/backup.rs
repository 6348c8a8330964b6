//! `iris backup` and `iris restore`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use iris_config::{Launch, Main};
use iris_server::store::StateDir;
use iris_server::store::db::{self, Head};
use serde_json::json;
use tempfile::NamedTempFile;

use super::output::{Format, counted};
use super::remote::RouterArgs;
use super::{CommandError, ConfigFile, import};

#[derive(Args)]
pub(super) struct BackupArgs {
    /// The file to write, which holds private keys and the seed; - writes to standard output
    file: PathBuf,
    #[command(flatten)]
    target: RouterArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub(super) struct RestoreArgs {
    /// What `iris backup` wrote; - reads standard input
    file: PathBuf,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    format: Format,
}

impl BackupArgs {
    pub(super) async fn execute(self) -> Result<(), CommandError> {
        let state = self.target.local_state_dir().await?;
        let failed = |error: io::Error| {
            let cause = format!("cannot write {}: {error}", self.file.display());
            CommandError::failed(cause, "check that its folder exists, is writable and has room")
        };

        if self.file == Path::new("-") {
            let mut draft = NamedTempFile::new_in(state.path()).map_err(failed)?;
            state.back_up(draft.path())?;
            return io::copy(&mut draft, &mut io::stdout()).map(drop).map_err(failed);
        }

        let folder = std::path::absolute(&self.file).map_err(failed)?.with_file_name("");
        if folder.canonicalize().ok() == state.path().canonicalize().ok() {
            return Err(CommandError::usage(
                "a backup in state_dir would be lost with it",
                "write it to another folder",
            ));
        }

        // An earlier backup of that name stays until this one is whole.
        let draft = NamedTempFile::new_in(&folder).map_err(failed)?;
        let head = state.back_up(draft.path())?;
        draft.persist(&self.file).map_err(|error| failed(error.error))?;
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?;

        let report = json!({ "generation": head.generation, "tenants": head.tenants });
        self.format.print(&report, |_| format!("{} has {}", self.file.display(), describe(&head)));
        Ok(())
    }
}

impl RestoreArgs {
    pub(super) fn execute(self) -> Result<(), CommandError> {
        let mut backup = import::open(&self.file)?;
        let launch = Launch::of(Main::File(self.config.config));
        // A mistyped path would get a folder of its own, where no router looks.
        if !launch.main.path().is_some_and(Path::is_file) {
            return Err(launch.main.missing().into());
        }

        let (state, _lock) =
            StateDir::of(&launch).and_then(|state| state.claim(&launch)).map_err(|error| {
                CommandError::failed(
                    format!("cannot use state_dir: {error}"),
                    "stop the router, and run this as its user",
                )
            })?;

        let restored = state.restore(&mut backup).map_err(|error| match error {
            db::Error::Damaged(_) => CommandError::usage(
                format!("{} is not a whole backup, so nothing was changed", self.file.display()),
                "give a file that `iris backup` wrote; `iris tenants import` takes an export",
            ),
            error => error.into(),
        })?;

        let head = &restored.head;
        let report = json!({ "generation": head.generation, "tenants": head.tenants, "replaced": restored.replaced });
        self.format.print(&report, |_| {
            let kept = restored
                .replaced
                .iter()
                .map(|kept| format!("; the old store is kept as {}", kept.display()));
            format!("restored {}{}", describe(head), kept.collect::<String>())
        });
        Ok(())
    }
}

fn describe(head: &Head) -> String {
    format!("generation {}, with {}", head.generation, counted(head.tenants as usize, "tenant"))
}
