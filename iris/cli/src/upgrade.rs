//! `iris upgrade`.

use std::path::PathBuf;

use clap::Args;
use http::Method;
use iris_server::admin::api::ConfigState;
use iris_server::process;

use super::CommandError;
use super::output::Format;
use super::remote::RouterArgs;

#[derive(Args)]
pub(super) struct UpgradeArgs {
    /// The new binary [default: the one that runs this command]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    #[command(flatten)]
    target: RouterArgs,
    #[command(flatten)]
    format: Format,
}

impl UpgradeArgs {
    pub(super) async fn execute(self) -> Result<(), CommandError> {
        let binary = self.binary.map_or_else(std::env::current_exe, std::path::absolute)?;
        let router = self.target.find().await?;
        let before: ConfigState = router.call(Method::GET, "/v1/config").await?;
        let outcome = process::request_upgrade(&before.status.state_dir, before.pid, binary)
            .await
            .map_err(|error| {
                let help = "run this on the router's machine, as its user or as root";
                CommandError::failed(
                    format!("cannot reach the router's control socket: {error}"),
                    help,
                )
            })?;
        outcome.map_err(|cause| {
            CommandError::failed(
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
