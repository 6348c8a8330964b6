//! `iris status`.

use clap::Args;
use http::Method;
use iris_config::Invalid;
use iris_server::admin::api::{ConfigState, Quarantine, QuarantineKind, WorkerInfo, WorkerList};
use iris_server::control::{Clash, INCOMPLETE, INCOMPLETE_HELP};
use serde::{Deserialize, Serialize};

use super::output::{Format, counted, table};
use super::remote::{RouterArgs, route};
use super::words::{condition, describe_held};
use super::{CommandError, quarantines};

#[derive(Args)]
pub(super) struct StatusArgs {
    #[command(flatten)]
    target: RouterArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct StatusReport {
    workers: Vec<WorkerInfo>,
    /// Those that are not normal.
    tenants: Vec<Accused>,
    /// The verdicts on patterns and clients.
    quarantines: Vec<Quarantine>,
    config: ConfigState,
}

#[derive(Serialize, Deserialize)]
struct Accused {
    name: String,
    state: String,
}

#[derive(Deserialize)]
struct Page {
    tenants: Vec<Accused>,
}

impl StatusArgs {
    pub(super) async fn execute(self) -> Result<(), CommandError> {
        let router = self.target.find().await?;
        let WorkerList { workers } = router.call(Method::GET, "/v1/workers").await?;
        let config = router.call(Method::GET, "/v1/config").await?;
        let mut quarantines = quarantines::fetch(&router).await;
        quarantines.retain(|quarantine| quarantine.kind != QuarantineKind::Tenant);
        let mut report = StatusReport { workers, tenants: Vec::new(), quarantines, config };
        for state in ["quarantined", "suspect", "probation"] {
            let path = route(&["tenants"], &[("state", Some(state)), ("limit", Some("10000"))]);
            report.tenants.extend(router.call::<Page>(Method::GET, &path).await?.tenants);
        }
        self.format.print(&report, describe);
        Ok(())
    }
}

/// A line for each layer, then one for each worker, tenant, pattern and client that needs attention.
fn describe(StatusReport { workers, tenants, quarantines, config }: &StatusReport) -> String {
    let in_service = |workers: &[WorkerInfo]| {
        format!(
            "{} of {}",
            workers.iter().filter(|worker| worker.in_service()).count(),
            workers.len()
        )
    };
    let heading = ["POOL", "LAYER", "IN SERVICE", "IN FLIGHT", "STREAMS"].map(String::from);
    let together =
        |a: &WorkerInfo, b: &WorkerInfo| a.name.pool == b.name.pool && a.name.layer == b.name.layer;
    let layers = workers.chunk_by(together).map(|layer| {
        let sum = |count: fn(&WorkerInfo) -> u32| layer.iter().map(count).sum::<u32>().to_string();
        let name = layer[0].name.clone();
        [name.pool, name.layer, in_service(layer), sum(|w| w.in_flight), sum(|w| w.streams)]
    });
    let notes = workers.iter().filter_map(|worker| {
        let name = worker.name.clone();
        Some([name.pool, name.layer, name.id, condition(worker)?])
    });
    let sections = [
        format!("{} workers in service\n", in_service(workers)),
        table([heading].into_iter().chain(layers)),
        table(notes),
        table(
            tenants.iter().map(|tenant| [format!("tenant {}", tenant.name), tenant.state.clone()]),
        ),
        table(quarantines.iter().map(|one| {
            [quarantines::subject(one), quarantines::state(one).to_owned(), one.id.clone()]
        })),
        describe_config(config),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn describe_config(ConfigState { status, restarts, .. }: &ConfigState) -> String {
    let baking = if status.last_good < status.generation { ", baking" } else { "" };
    let mut lines = vec![format!(
        "generation {}{baking}: {}",
        status.generation,
        counted(status.tenants as usize, "listed tenant")
    )];
    lines.extend(
        (*restarts > 0)
            .then(|| format!("{} after a crash", counted(*restarts as usize, "restart"))),
    );
    let errors = Some(Invalid(status.errors.clone())).filter(|errors| !errors.0.is_empty());
    lines.extend(errors.map(|errors| format!("THE FILES ARE NOT IN FORCE: {errors}")));
    lines.extend(status.damage.iter().map(|damage| format!("THE STORE IS DAMAGED: {damage}")));
    lines.extend(status.incomplete.then(|| format!("{INCOMPLETE}; {INCOMPLETE_HELP}")));
    lines.extend(
        status
            .rebuilt
            .iter()
            .filter(|rebuilt| rebuilt.damage.is_some())
            .map(|rebuilt| rebuilt.describe()),
    );
    lines.extend(
        status.rejected.iter().map(|one| {
            format!("tenant {} is rejected: {}", one.tenant, Invalid(one.errors.clone()))
        }),
    );
    lines.extend(status.held.iter().map(|name| describe_held(name)));
    lines.extend(status.clashes.iter().map(Clash::describe));
    lines.join("\n")
}
