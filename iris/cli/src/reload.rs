//! `iris reload`.

use clap::Args;
use http::Method;
use iris_server::control::{Clash, Reloaded};

use super::CommandError;
use super::failure::fail_for;
use super::output::Format;
use super::remote::{RouterArgs, route};
use super::words::{describe_change, describe_held};

#[derive(Args)]
pub(super) struct ReloadArgs {
    /// Also apply what was rolled back, and retry tenants that killed the taster
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    target: RouterArgs,
    #[command(flatten)]
    format: Format,
}

impl ReloadArgs {
    pub(super) async fn execute(self) -> Result<(), CommandError> {
        let path = route(&["config", "reload"], &[("force", self.force.then_some("true"))]);
        let report: Reloaded =
            self.target.find().await?.with_long_timeout().call(Method::POST, &path).await?;
        self.format.print(&report, |report| {
            let held = report.held.iter().map(|name| describe_held(name));
            let lines = [describe_change(report.change.as_ref())].into_iter().chain(held);
            lines.chain(report.clashes.iter().map(Clash::describe)).collect::<Vec<_>>().join("\n")
        });
        fail_for(report.rejected)
    }
}
