//! `iris schema`.

use clap::Args;
use iris_config::{file_schema, tenant_schema};

use super::CommandError;
use super::output::say;

#[derive(Args)]
pub(super) struct SchemaArgs {
    /// Print that of a tenant's own file, in tenancy.dir
    #[arg(long)]
    tenant: bool,
}

impl SchemaArgs {
    pub(super) fn execute(self) -> Result<(), CommandError> {
        say(&format!("{:#}", if self.tenant { tenant_schema() } else { file_schema() }));
        Ok(())
    }
}
