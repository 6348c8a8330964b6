//! `iris schema`.

use clap::Args;
use iris_config::{file_schema, tenant_schema};

use super::Failure;
use super::output::say;

#[derive(Args)]
pub(super) struct Schema {
    /// Print that of a tenant's own file, in tenancy.dir
    #[arg(long)]
    tenant: bool,
}

impl Schema {
    pub(super) fn execute(self) -> Result<(), Failure> {
        say(&format!("{:#}", if self.tenant { tenant_schema() } else { file_schema() }));
        Ok(())
    }
}
