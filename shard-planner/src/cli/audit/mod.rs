//! `shard-planner audit`.

mod describe;

use std::path::PathBuf;

use clap::Args;
use iris_config::Setup;
use serde::Serialize;

use super::input::{Input, no_tenants, refuse_discovered, warn_of_unknown_rows};
use super::{CommandError, Output};
use crate::Error;
use crate::audit::{Entanglement, Faults, Outage, PlacedPool, WorkerLoad, hottest};
use crate::report::Document;
use crate::tenant_set::{Placer, TenantSet, TenantTraffic, identify};

/// Keeping the best pairs in order takes time that grows with the square of their number.
const MAX_PAIRS: usize = 1000;

#[derive(Args)]
pub(super) struct AuditArgs {
    /// The config file
    #[arg(short, long, value_name = "FILE", default_value = "iris.toml")]
    config: PathBuf,
    /// Audit this pool alone
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// A tenant that takes down all its workers [default: the busiest, if nothing else fails]
    #[arg(long, value_name = "NAME")]
    fail_tenant: Vec<String>,
    /// A worker that fails
    #[arg(long, value_name = "ID")]
    fail_worker: Vec<String>,
    /// A layer that fails
    #[arg(long, value_name = "NAME")]
    fail_layer: Vec<String>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct AuditReport<'a> {
    pools: Vec<PoolAudit<'a>>,
}

#[derive(Serialize)]
struct PoolAudit<'a> {
    name: &'a str,
    tenants: usize,
    workers: usize,
    hottest_workers: Vec<WorkerLoad<'a>>,
    entanglement: Entanglement<'a>,
    outage: Outage<'a>,
    advice: String,
}

impl AuditArgs {
    pub(super) fn execute(self) -> Result<(), CommandError> {
        let rows = self.input.rows()?;
        let config = Setup::load(&self.config)?;
        let TenantSet { tenants, unknown_rows } = TenantSet::new(&config, rows.as_deref());
        warn_of_unknown_rows(&unknown_rows);
        let mut placers = self.placers(&config)?;
        placers.retain(|placer| tenants.iter().any(|tenant| placer.serves(tenant)));
        if placers.is_empty() {
            return Err(no_tenants().into());
        }
        refuse_discovered(placers.iter().map(|placer| placer.pool))?;
        let faults = self.faults(&config, &placers, &tenants)?;

        let mut document = Document::new(format!("Audit of {}", self.config.display()));
        let pools = placers.iter().map(|placer| {
            let placed = PlacedPool::new(placer, &tenants);
            let loads = placed.loads();
            let report = self.examine(&placer.pool.name, &placed, &loads, faults.clone());
            describe::pool(&mut document, &report, placer.pool, &placed, &loads);
            report
        });
        let report = AuditReport { pools: pools.collect() };
        self.output.show(&report, &document)
    }

    fn examine<'a>(
        &self,
        name: &'a str,
        placed: &PlacedPool<'a>,
        loads: &[WorkerLoad<'a>],
        mut faults: Faults,
    ) -> PoolAudit<'a> {
        if faults.is_empty() {
            faults.tenants.extend(placed.tenants.first().map(|busiest| busiest.name.clone()));
        }
        let hottest_workers = hottest(loads.to_vec(), self.input.top);
        let entanglement = placed.entanglement(self.input.top.min(MAX_PAIRS));
        PoolAudit {
            name,
            tenants: placed.tenants.len(),
            workers: placed.workers.len(),
            advice: describe::advice(&hottest_workers, &entanglement),
            hottest_workers,
            entanglement,
            outage: placed.outage(faults, self.input.top),
        }
    }

    fn placers<'a>(&self, setup: &'a Setup) -> Result<Vec<Placer<'a>>, Error> {
        let is_wanted = |name: &String| self.pool.as_ref().is_none_or(|wanted| wanted == name);
        let placers: Vec<_> = Placer::all(setup).filter(|p| is_wanted(&p.pool.name)).collect();
        match &self.pool {
            Some(name) if placers.is_empty() => {
                Err(unknown("pool", name, setup.config.pools.iter().map(|pool| pool.name.as_str())))
            }
            _ => Ok(placers),
        }
    }

    /// A misspelt name must not pass for a failure that hurts nobody.
    fn faults(
        &self,
        config: &Setup,
        placers: &[Placer<'_>],
        tenants: &[TenantTraffic<'_>],
    ) -> Result<Faults, Error> {
        let ids = placers.iter().flat_map(Placer::workers).map(|worker| worker.id);
        let layers = placers.iter().flat_map(|p| &p.pool.spec.layers).map(|l| l.name.as_str());
        let served = tenants.iter().filter(|tenant| placers.iter().any(|p| p.serves(tenant)));
        let identified = |text: &String| identify(config, text).unwrap_or_else(|| text.clone());
        let culprits: Vec<_> = self.fail_tenant.iter().map(identified).collect();
        Ok(Faults {
            tenants: among("tenant", &culprits, served.map(|t| t.name.as_str()).collect())?,
            workers: among("worker", &self.fail_worker, ids.collect())?,
            layers: among("layer", &self.fail_layer, layers.collect())?,
        })
    }
}

fn among(kind: &str, names: &[String], known: Vec<&str>) -> Result<Vec<String>, Error> {
    match names.iter().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(unknown(kind, name, known.into_iter())),
        None => Ok(names.to_vec()),
    }
}

fn unknown<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    const EXAMPLES: usize = 8;
    let examples: Vec<_> = known.take(EXAMPLES).collect();
    let help = format!("name a {kind} such as: {}", examples.join(", "));
    Error::new(format!("there is no {kind} {name:?} to audit"), help)
}
