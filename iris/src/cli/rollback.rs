//! `iris rollback`.

use clap::Args;
use http::Method;

use super::Failure;
use super::output::{Format, table};
use super::remote::{Target, route};
use super::words::describe_change;
use crate::admin::api::{ConfigState, RolledBack};
use crate::store::db::Cause;

#[derive(Args)]
pub(super) struct Rollback {
    /// Undo all that came after this generation [default: only the last change]
    #[arg(long, value_name = "GENERATION", conflicts_with_all = ["only", "list"])]
    to: Option<u64>,
    /// Undo this generation alone, for the tenants that have not changed since
    #[arg(long, value_name = "GENERATION", conflicts_with = "list")]
    only: Option<u64>,
    /// Show the recent generations, and change nothing
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

impl Rollback {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        let router = self.target.find().await?.patient();
        if self.list {
            let state: ConfigState = router.call(Method::GET, "/v1/config").await?;
            let rows = state.status.generations.iter().map(|change| {
                let cause = match (change.cause, change.restores) {
                    (Cause::Files, _) => "files".to_owned(),
                    (Cause::Api, _) => "API".to_owned(),
                    (Cause::Rollback, None) => "rollback".to_owned(),
                    (Cause::Rollback, Some(target)) => format!("rollback to {target}"),
                    (Cause::Crash, target) => format!("crash, back to {}", target.unwrap_or(0)),
                };
                let baked =
                    if change.generation <= state.status.last_good { "good" } else { "baking" };
                [
                    change.generation.to_string(),
                    change.time.clone(),
                    baked.to_owned(),
                    cause,
                    change.subjects(),
                ]
            });
            let heading = ["GENERATION", "TIME", "STATE", "FROM", "CHANGED"].map(String::from);
            self.format.print(&state, |_| table([heading].into_iter().chain(rows)));
            return Ok(());
        }
        let [to, only] = [self.to, self.only].map(|number| number.map(|number| number.to_string()));
        let path =
            route(&["config", "rollback"], &[("to", to.as_deref()), ("only", only.as_deref())]);
        let report: RolledBack = router.call(Method::POST, &path).await?;
        self.format.print(&report, |report| describe_change(report.change.as_ref()));
        Ok(())
    }
}
