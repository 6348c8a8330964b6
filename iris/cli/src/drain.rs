//! `iris drain` and `undrain`.

use clap::Args;
use http::Method;
use iris_server::admin::api::WorkerList;

use super::CommandError;
use super::output::{Format, table};
use super::remote::{RouterArgs, route};
use super::words::condition;

#[derive(Args)]
pub(super) struct WorkerSelection {
    /// The worker's id or address; leave it out for every worker of --layer
    #[arg(required_unless_present = "layer")]
    worker: Option<String>,
    /// Only in this layer
    #[arg(long, value_name = "NAME")]
    layer: Option<String>,
    /// Only in this pool
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    #[command(flatten)]
    target: RouterArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub(super) struct DrainArgs {
    #[command(flatten)]
    selection: WorkerSelection,
    /// Even if it is some tenant's last live worker
    #[arg(long)]
    force: bool,
}

impl DrainArgs {
    pub(super) async fn execute(self) -> Result<(), CommandError> {
        self.selection.send("drain", self.force).await
    }
}

impl WorkerSelection {
    pub(super) async fn undrain(self) -> Result<(), CommandError> {
        self.send("undrain", false).await
    }

    async fn send(&self, action: &str, force: bool) -> Result<(), CommandError> {
        let query = [
            ("layer", self.layer.as_deref()),
            ("pool", self.pool.as_deref()),
            ("force", force.then_some("true")),
        ];
        let path = route(&["workers", self.worker.as_deref().unwrap_or("*"), action], &query);
        let changed: WorkerList = self.target.find().await?.call(Method::POST, &path).await?;
        self.format.print(&changed, |changed| {
            table(changed.workers.iter().map(|worker| {
                let name = worker.name.clone();
                let state = condition(worker).unwrap_or_else(|| "up".to_owned());
                [name.pool, name.layer, name.id, state]
            }))
        });
        Ok(())
    }
}
