//! What `audit` and `diff` both take.

use std::path::PathBuf;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use iris_config::PoolConfig;

use super::output::{diagnostic, print_to_stderr};
use crate::Error;
use crate::report::words::counted;
use crate::traffic::{self, DecimalMark, Hints, TrafficRow};

#[derive(Args)]
pub(super) struct Input {
    /// A CSV file with a tenant and its traffic in each row, or the router's access log
    #[arg(long, visible_alias = "access-log", value_name = "FILE")]
    traffic: Option<PathBuf>,
    /// The heading of its traffic column, if it has several. For a log: duration_ms, bytes_in or bytes_out
    #[arg(long, value_name = "NAME", requires = "traffic")]
    traffic_column: Option<String>,
    /// Its decimal mark, if the numbers leave that open
    #[arg(long, value_name = "MARK", requires = "traffic")]
    decimal_mark: Option<DecimalMark>,
    /// How many entries each list shows
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub(super) top: usize,
}

impl Input {
    pub(super) fn rows(&self) -> Result<Option<Vec<TrafficRow>>, Error> {
        let hints =
            Hints { column: self.traffic_column.as_deref(), decimal_mark: self.decimal_mark };
        self.traffic.as_deref().map(|path| traffic::read(path, hints)).transpose()
    }
}

/// A traffic export often holds tenants that have left, so these rows do not stop a command.
pub(super) fn warn_of_unknown_rows(rows: &[&TrafficRow]) {
    let Some(TrafficRow { number, name, .. }) = rows.first() else { return };
    let cause = format!(
        "left out {} of traffic whose name no request can have, starting with {name:?} in row {number}",
        counted(rows.len(), "row"),
    );
    let help = "write the name of a tenant of the config, or one of its hosts";
    print_to_stderr(&diagnostic("warning", &Error::new(cause, help)));
}

/// Figures for only the listed part of a pool would pass for the whole.
pub(super) fn refuse_discovered<'a>(
    pools: impl IntoIterator<Item = &'a PoolConfig>,
) -> Result<(), Error> {
    let Some(pool) = pools.into_iter().find(|pool| pool.discovery.is_some()) else { return Ok(()) };
    Err(Error::new(
        format!(
            "pool {:?} discovers its workers, so the config does not say who they are",
            pool.name
        ),
        "in a copy of the config, replace its discovery with the layers and ids of `iris status --json`",
    ))
}

pub(super) fn no_tenants() -> Error {
    Error::new(
        "there are no tenants to place",
        "list them under [tenants], or name them in a CSV file given with --traffic",
    )
}
