//! `iris tenants`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use http::Method;
use serde_json::json;

use super::Failure;
use super::changes::fail_for;
use super::output::{Format, counted, table};
use super::remote::{Remote, Target, route};
use crate::admin::api::{self, Changed, Imported, MAX_BATCH, RejectedLine};
use crate::reload::{Clash, Rejection};

/// Few enough that another change never waits long behind one request of an import.
const LINES_AT_ONCE: usize = 2000;

#[derive(Args)]
pub(super) struct Tenants {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Add a tenant, or replace one that was added this way
    Add(Add),
    /// Remove a tenant that was added this way
    Remove {
        name: String,
        #[command(flatten)]
        common: Common,
    },
    /// List the tenants of the files and of the API
    List(Common),
    /// Add, replace or remove many, from JSON Lines
    Import {
        /// One object on each line, with "name" and a tenant's keys, or with "remove": true; - reads standard input
        file: PathBuf,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
struct Common {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
struct Add {
    name: String,
    /// A host name or wildcard; repeat for each
    #[arg(long = "host", alias = "hosts", value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<String>,
    /// Its certificate chain, which may hold the key too
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    #[arg(long, value_name = "N")]
    shard_size: Option<u32>,
    #[arg(long, value_name = "N")]
    weight: Option<u32>,
    #[arg(long, value_name = "N")]
    max_in_flight: Option<u32>,
    #[arg(long, value_name = "N")]
    max_connections: Option<u32>,
    /// Such as 100/s
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Tenants {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        match self.action {
            Action::Add(add) => {
                let pem = |path: &Option<PathBuf>| {
                    let read = |path: &PathBuf| {
                        fs::read_to_string(path).map_err(|error| unreadable(path, &error))
                    };
                    path.as_ref().map(read).transpose()
                };
                let keys = json!({
                    "hosts": add.hosts, "cert": pem(&add.cert)?, "key": pem(&add.key)?, "pool": add.pool,
                    "shard_size": add.shard_size, "weight": add.weight, "max_in_flight": add.max_in_flight,
                    "max_connections": add.max_connections, "rate_limit": add.rate_limit,
                });
                add.common.change(Method::PUT, &add.name, keys.to_string(), "is in force").await
            }
            Action::Remove { name, common } => {
                common.change(Method::DELETE, &name, String::new(), "is removed").await
            }
            Action::List(common) => common.list().await,
            Action::Import { file, common } => common.import(&file).await,
        }
    }
}

impl Common {
    async fn change(
        &self,
        method: Method,
        name: &str,
        body: String,
        outcome: &str,
    ) -> Result<(), Failure> {
        let router = self.target.find().await?.patient();
        let report: Changed =
            router.send(method, &route(&["tenants", name], &[]), body.into()).await?;
        self.format.print(&report, |report| {
            with_clashes(format!("tenant {name} {outcome}"), &report.clashes)
        });
        Ok(())
    }

    async fn list(&self) -> Result<(), Failure> {
        let all = api::Tenants {
            tenants: self.target.find().await?.tenants("listed").await?,
            next: None,
        };
        self.format.print(&all, |all| {
            let rows = all.tenants.iter().map(|tenant| {
                let [source, state] = [json!(tenant.source), json!(tenant.state)]
                    .map(|word| word.as_str().unwrap_or_default().to_owned());
                [tenant.name.clone(), source, state, tenant.hosts.join(" ")]
            });
            table(
                [["TENANT", "SOURCE", "STATE", "HOSTS"].map(String::from)].into_iter().chain(rows),
            )
        });
        Ok(())
    }

    async fn import(&self, path: &Path) -> Result<(), Failure> {
        let (router, mut input) = (self.target.find().await?.patient(), open(path)?);
        let mut total =
            Imported { generation: None, accepted: 0, rejected: Vec::new(), clashes: Vec::new() };
        let mut lines_before = 0;
        loop {
            let (mut batch, mut lines) = (Vec::new(), 0);
            while lines < LINES_AT_ONCE && batch.len() < MAX_BATCH / 2 {
                match input
                    .read_until(b'\n', &mut batch)
                    .map_err(|error| unreadable(path, &error))?
                {
                    0 => break,
                    _ => lines += 1,
                }
            }
            if lines == 0 {
                break;
            }
            let part = send_lines(&router, batch, None).await.inspect_err(|_| {
                let text = format!(
                    "the first {} were imported; importing them again is harmless",
                    counted(lines_before, "line")
                );
                super::show(
                    &[crate::config::Problem::new(text, "mend what follows, and repeat").warning()]
                        [..usize::from(lines_before > 0)],
                );
            })?;
            let renumber = |rejected: RejectedLine| RejectedLine {
                line: lines_before + rejected.line,
                ..rejected
            };
            total.rejected.extend(part.rejected.into_iter().map(renumber));
            total.clashes.extend(part.clashes);
            (total.accepted, total.generation) =
                (total.accepted + part.accepted, part.generation.or(total.generation));
            lines_before += lines;
        }
        self.format.print(&total, |total| {
            with_clashes(
                format!(
                    "{} accepted, {} rejected",
                    counted(total.accepted, "line"),
                    total.rejected.len()
                ),
                &total.clashes,
            )
        });
        fail_for(locate(path, total.rejected))
    }
}

/// `keep` is how long the router must be able to undo it.
pub(super) async fn send_lines(
    router: &Remote,
    lines: Vec<u8>,
    keep: Option<&str>,
) -> Result<Imported, Failure> {
    router.send(Method::POST, &route(&["tenants"], &[("keep", keep)]), lines.into()).await
}

pub(super) fn locate(path: &Path, rejected: Vec<RejectedLine>) -> impl Iterator<Item = Rejection> {
    rejected.into_iter().map(
        move |RejectedLine { line, rejection: Rejection { tenant, errors } }| {
            let at = Some(crate::config::Location::line_of(path, line));
            Rejection { tenant, errors: errors.into_iter().map(|error| error.or_at(&at)).collect() }
        },
    )
}

pub(super) fn open(path: &Path) -> Result<Box<dyn BufRead>, Failure> {
    Ok(match path == "-" {
        true => Box::new(io::stdin().lock()),
        false => {
            Box::new(BufReader::new(File::open(path).map_err(|error| unreadable(path, &error))?))
        }
    })
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::usage(
        format!("{} cannot be read: {error}", path.display()),
        "check the path and its permissions",
    )
}

fn with_clashes(line: String, clashes: &[Clash]) -> String {
    [line].into_iter().chain(clashes.iter().map(Clash::describe)).collect::<Vec<_>>().join("\n")
}
