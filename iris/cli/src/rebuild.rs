//! `iris rebuild`.

use clap::Args;
use http::Method;
use iris_server::control::{self, ChangeError, INCOMPLETE, INCOMPLETE_HELP};
use iris_server::store::StateDir;
use iris_server::store::db::{Rebuilt, Store};

use super::CommandError;
use super::output::{Format, counted};
use super::remote::{RouterArgs, route};

#[derive(Args)]
pub(super) struct RebuildArgs {
    /// Let the router be ready again, although an earlier rebuild lost tenants
    #[arg(long)]
    accept_loss: bool,
    #[command(flatten)]
    target: RouterArgs,
    #[command(flatten)]
    format: Format,
}

impl RebuildArgs {
    pub(super) async fn execute(self) -> Result<(), CommandError> {
        let stopped = self.target.state_dir().filter(|folder| Store::exists(folder.path()));
        let report: Rebuilt = match stopped.and_then(|folder| Some((folder.lock().ok()?, folder))) {
            Some((_lock, folder)) => self.rebuild_stopped(&folder)?,
            None => {
                let path = route(
                    &["config", "rebuild"],
                    &[("accept_loss", self.accept_loss.then_some("true"))],
                );
                self.target.find().await?.with_long_timeout().call(Method::POST, &path).await?
            }
        };
        self.format.print(&report, Rebuilt::describe);
        match report.lost {
            _ if report.incomplete => Err(CommandError::failed(INCOMPLETE, INCOMPLETE_HELP)),
            0 => Ok(()),
            lost => Err(CommandError::failed(
                format!("the store lost {}", counted(lost as usize, "tenant")),
                "add those that the API owned again",
            )),
        }
    }

    fn rebuild_stopped(&self, folder: &StateDir) -> Result<Rebuilt, ChangeError> {
        let mut report = control::rebuild_in(folder.path(), control::Taster::Process)?;
        if self.accept_loss {
            Store::open(folder.path())?.write(|writer| {
                writer.head.is_incomplete = false;
                Ok(())
            })?;
            report.incomplete = false;
        }
        Ok(report)
    }
}
