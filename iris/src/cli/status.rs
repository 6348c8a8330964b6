//! `iris status`.

use clap::Args;

use super::Failure;
use super::output::{Format, table};
use super::remote::Target;
use crate::admin::api::{Worker, WorkerState, Workers};

#[derive(Args)]
pub(super) struct Status {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

impl Status {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        let workers: Workers = self.target.find().await?.get("/v1/workers").await?;
        self.format.print(&workers, |report| describe(&report.workers));
        Ok(())
    }
}

/// A line for each layer, then one for each worker that needs attention.
fn describe(workers: &[Worker]) -> String {
    let in_service = |workers: &[Worker]| {
        let up = workers.iter().filter(|worker| worker.state != WorkerState::Down).count();
        format!("{up} of {}", workers.len())
    };
    let heading = ["POOL", "LAYER", "IN SERVICE", "IN FLIGHT", "STREAMS"].map(String::from);
    let layers = workers.chunk_by(|a, b| (&a.pool, &a.layer) == (&b.pool, &b.layer)).map(|layer| {
        let sum = |count: fn(&Worker) -> u32| layer.iter().map(count).sum::<u32>().to_string();
        let (pool, name) = (layer[0].pool.clone(), layer[0].layer.clone());
        [pool, name, in_service(layer), sum(|w| w.in_flight), sum(|w| w.streams)]
    });
    let notes = workers.iter().filter_map(|worker| {
        let note = match worker.state {
            WorkerState::Up => return None,
            WorkerState::Unknown => "not probed yet".to_owned(),
            WorkerState::Ramping => "ramping up".to_owned(),
            WorkerState::Down => {
                format!("down: {}", worker.problem.as_deref().unwrap_or("unknown"))
            }
        };
        Some([worker.pool.clone(), worker.layer.clone(), worker.id.clone(), note])
    });
    let layers = table([heading].into_iter().chain(layers));
    format!("{} workers in service\n\n{layers}\n{}", in_service(workers), table(notes))
}
