//! `iris rollback`.

use clap::Args;
use http::Method;
use iris_server::admin::api::ConfigState;
use iris_server::control;
use iris_server::store::db::{Cause, Generation};

use super::CommandError;
use super::output::{Format, table};
use super::remote::{RouterArgs, route};
use super::words::describe_change;

#[derive(Args)]
pub(super) struct RollbackArgs {
    /// Undo all that came after this generation [default: the last change to the files]
    #[arg(long, value_name = "GENERATION", conflicts_with_all = ["only", "list"])]
    to: Option<u64>,
    /// Undo this generation alone, for the tenants that have not changed since
    #[arg(long, value_name = "GENERATION", conflicts_with = "list")]
    only: Option<u64>,
    /// Show the recent generations, and change nothing
    #[arg(long)]
    list: bool,
    /// Say what would be undone, and change nothing
    #[arg(long, conflicts_with = "list")]
    dry_run: bool,
    #[command(flatten)]
    target: RouterArgs,
    #[command(flatten)]
    format: Format,
}

impl RollbackArgs {
    pub(super) async fn execute(self) -> Result<(), CommandError> {
        let router = self.target.find().await?.with_long_timeout();
        if self.list {
            let state: ConfigState = router.call(Method::GET, "/v1/config").await?;
            let rows = state.status.generations.iter().map(|change| {
                let baked =
                    if change.generation <= state.status.last_good { "good" } else { "baking" };
                [
                    change.generation.to_string(),
                    change.time.clone(),
                    baked.to_owned(),
                    origin(change),
                    change.subjects(),
                ]
            });
            let heading = ["GENERATION", "TIME", "STATE", "FROM", "CHANGED"].map(String::from);
            self.format.print(&state, |_| table([heading].into_iter().chain(rows)));
            return Ok(());
        }

        let [to, only] = [self.to, self.only].map(|number| number.map(|number| number.to_string()));
        let path = |dry_run| {
            route(
                &["config", "rollback"],
                &[("to", to.as_deref()), ("only", only.as_deref()), ("dry_run", dry_run)],
            )
        };

        if self.dry_run || !self.format.json {
            let preview = router.call(Method::POST, &path(Some("true"))).await?;
            self.format.print(&preview, describe_preview);
        }
        if self.dry_run {
            return Ok(());
        }

        let report: control::Rollback = router.call(Method::POST, &path(None)).await?;
        self.format.print(&report, |report| describe_change(report.change.as_ref()));
        Ok(())
    }
}

fn describe_preview(preview: &control::Rollback) -> String {
    let Some(change) = &preview.change else { return "there is nothing to undo".to_owned() };
    let undone = match (&preview.undoes, change.restores) {
        (Some(one), _) => format!("generation {} ({}, {})", one.generation, origin(one), one.time),
        (None, target) => format!("all after generation {}", target.unwrap_or(0)),
    };
    format!("this undoes {undone}: {}", change.subjects())
}

fn origin(change: &Generation) -> String {
    match (change.cause, change.restores) {
        (Cause::Files, _) => "files".to_owned(),
        (Cause::Api, _) => "API".to_owned(),
        (Cause::Rollback, None) => "rollback".to_owned(),
        (Cause::Rollback, Some(target)) => format!("rollback to {target}"),
        (Cause::Crash, _) => "crash".to_owned(),
    }
}
