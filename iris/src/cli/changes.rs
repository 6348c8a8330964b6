//! `iris reload`, `rollback`, `rebuild` and `upgrade`.

use std::path::PathBuf;

use clap::Args;
use http::Method;

use super::Failure;
use super::output::{Format, counted, table};
use super::remote::{Target, route};
use crate::admin::api::{ConfigState, RolledBack};
use crate::process;
use crate::reload::{self, Clash, Rejection, Reloaded};
use crate::store::db::{Cause, Generation, Rebuilt, Store};

#[derive(Args)]
pub(super) struct Reload {
    /// Also apply what was rolled back, and retry tenants that killed the taster
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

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

#[derive(Args)]
pub(super) struct Rebuild {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub(super) struct Upgrade {
    /// The new binary [default: the one that runs this command]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

impl Reload {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        let path = route(&["config", "reload"], &[("force", self.force.then_some("true"))]);
        let report: Reloaded =
            self.target.find().await?.patient().call(Method::POST, &path).await?;
        self.format.print(&report, |report| {
            let held = report.held.iter().map(|name| describe_held(name));
            let lines = [describe_change(report.change.as_ref())].into_iter().chain(held);
            lines.chain(report.clashes.iter().map(Clash::describe)).collect::<Vec<_>>().join("\n")
        });
        fail_for(report.rejected)
    }
}

pub(super) fn describe_held(name: &str) -> String {
    format!(
        "{name} was rolled back, and its file is ignored until it changes or `iris reload --force`"
    )
}

pub(super) fn fail_for(rejected: impl IntoIterator<Item = Rejection>) -> Result<(), Failure> {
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
        .map_or(Ok(()), |errors| Err(Failure::Usage(errors)))
}

fn describe_change(change: Option<&Generation>) -> String {
    change.map_or("nothing changed".to_owned(), |change| {
        format!("generation {} changed {}", change.generation, change.subjects())
    })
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

impl Rebuild {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        let stopped = self.target.state_dir().filter(|folder| Store::exists(folder.path()));
        let report: Rebuilt = match stopped.and_then(|folder| Some((folder.lock().ok()?, folder))) {
            Some((_lock, folder)) => reload::rebuild_in(folder.path())?,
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

impl Upgrade {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        let binary = self.binary.map_or_else(std::env::current_exe, std::path::absolute)?;
        let router = self.target.find().await?;
        let before: ConfigState = router.call(Method::GET, "/v1/config").await?;
        let outcome = process::order_upgrade(&before.status.state_dir, before.pid, binary)
            .await
            .map_err(|error| {
                let help = "run this on the router's machine, as its user or as root";
                Failure::failed(format!("cannot reach the router's control socket: {error}"), help)
            })?;
        outcome.map_err(|cause| {
            Failure::failed(
                format!("the upgrade failed, and the old process stays: {cause}"),
                "see the router's log",
            )
        })?;
        let after: ConfigState = router.call(Method::GET, "/v1/config").await?;
        let report = serde_json::json!({ "version": after.version, "pid": after.pid });
        self.format.print(&report, |_| {
            format!("version {} serves, as process {}", after.version, after.pid)
        });
        Ok(())
    }
}
