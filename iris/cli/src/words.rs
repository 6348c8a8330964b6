//! What several commands say alike.

use iris_server::admin::api::{WorkerInfo, WorkerState};
use iris_server::control::Clash;
use iris_server::store::db::Generation;

/// What is amiss with a worker, if anything.
pub(super) fn condition(worker: &WorkerInfo) -> Option<String> {
    let percent = worker.share * 100.0;
    Some(match worker.state {
        WorkerState::Up if worker.share >= 1.0 => return None,
        WorkerState::Up => format!("slow or busy: gets {percent:.0}% of its traffic"),
        WorkerState::Unready => "not ready".to_owned(),
        WorkerState::Terminating => "terminating: used only as a last resort".to_owned(),
        WorkerState::Unknown => "not probed yet".to_owned(),
        WorkerState::Ramping => format!("ramping up: gets {percent:.0}% of its traffic"),
        WorkerState::Stalled => "stalled: answers nothing".to_owned(),
        WorkerState::Failing => {
            "failing: answers with errors where other workers do not".to_owned()
        }
        WorkerState::Down => format!("down: {}", worker.problem.as_deref().unwrap_or("unknown")),
        WorkerState::Drained => {
            format!("drained: {} still open", worker.in_flight + worker.streams)
        }
    })
}

pub(super) fn describe_held(name: &str) -> String {
    format!(
        "{name} was rolled back, and that version is held until it changes or `iris reload --force`"
    )
}

pub(super) fn describe_change(change: Option<&Generation>) -> String {
    change.map_or("nothing changed".to_owned(), |change| {
        format!("generation {} changed {}", change.generation, change.subjects())
    })
}

pub(super) fn with_clashes(line: String, clashes: &[Clash]) -> String {
    [line].into_iter().chain(clashes.iter().map(Clash::describe)).collect::<Vec<_>>().join("\n")
}
