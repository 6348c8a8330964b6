//! `iris rebuild`.

use clap::Args;
use http::Method;

use super::Failure;
use super::output::{Format, counted};
use super::remote::Target;
use crate::reload;
use crate::store::db::{Rebuilt, Store};

#[derive(Args)]
pub(super) struct Rebuild {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

impl Rebuild {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        let stopped = self.target.state_dir().filter(|folder| Store::exists(folder.path()));
        let report: Rebuilt = match stopped.and_then(|folder| Some((folder.lock().ok()?, folder))) {
            Some((_lock, folder)) => reload::rebuild_in(folder.path(), reload::Taster::Process)?,
            None => {
                self.target.find().await?.patient().call(Method::POST, "/v1/config/rebuild").await?
            }
        };
        self.format.print(&report, Rebuilt::describe);
        match report.lost {
            0 => Ok(()),
            lost => Err(Failure::failed(
                format!("the store lost {}", counted(lost as usize, "tenant")),
                "add those that the API owned again",
            )),
        }
    }
}
