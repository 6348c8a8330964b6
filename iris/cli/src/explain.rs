//! `iris explain`, `quarantine` and `release`: one tenant's state in plain words.

use clap::Args;
use http::Method;
use iris_server::admin::api::{FootprintWorker, TenantDetail, TenantState};
use iris_server::store::verdicts::{Evidence, Harm};

use super::CommandError;
use super::output::{Format, counted, table};
use super::remote::{RouterArgs, route};
use super::words::condition;

#[derive(Args)]
pub(super) struct ExplainArgs {
    /// The tenant's name
    tenant: String,
    #[command(flatten)]
    target: RouterArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub(super) struct QuarantineArgs {
    #[command(flatten)]
    subject: ExplainArgs,
    /// End it after this long, such as 30m [default: only `iris release` ends it]
    #[arg(long = "for", value_name = "DURATION")]
    term: Option<humantime::Duration>,
}

impl QuarantineArgs {
    pub(super) async fn execute(self) -> Result<(), CommandError> {
        let term = self.term.map(|term| term.to_string());
        self.subject.call(Method::POST, &["quarantine"], &[("for", term.as_deref())]).await
    }
}

impl ExplainArgs {
    pub(super) async fn execute(self) -> Result<(), CommandError> {
        self.call(Method::GET, &[], &[]).await
    }

    pub(super) async fn release(self) -> Result<(), CommandError> {
        self.call(Method::POST, &["release"], &[]).await
    }

    async fn call(
        &self,
        method: Method,
        action: &[&str],
        query: &[(&str, Option<&str>)],
    ) -> Result<(), CommandError> {
        let path = route(&[&["tenants", &self.tenant], action].concat(), query);
        let detail: TenantDetail = self.target.find().await?.call(method, &path).await?;
        self.format.print(&detail, describe);
        Ok(())
    }
}

pub(super) fn describe(detail: &TenantDetail) -> String {
    let tenant = &detail.tenant;
    let traffic = format!(
        "It has {} in flight and {} queued. Of its {} since it became active, {} failed.",
        tenant.in_flight,
        tenant.queued,
        counted(tenant.requests as usize, "request"),
        tenant.errors
    );

    let mut workers: Vec<_> = (detail.workers.iter())
        .map(|FootprintWorker { worker, pinned }| {
            let is_own = detail
                .layers
                .get(&worker.name.layer)
                .is_some_and(|ids| ids.contains(&worker.name.id));
            let note = match (pinned, is_own) {
                (true, _) => "kept here",
                (false, false) => "added by growth",
                (false, true) => "",
            };
            let state = condition(worker).unwrap_or_else(|| "up".to_owned());
            [format!("  {}", worker.name.layer), worker.name.id.clone(), state, note.to_owned()]
        })
        .collect();
    workers.sort_by(|a, b| a[0].cmp(&b[0]));
    let state = describe_state(detail);
    let evidence = describe_evidence(&detail.evidence);
    format!(
        "{state}\n{traffic}\n\nIts workers in pool {}:\n{}\n{evidence}",
        detail.pool,
        table(workers)
    )
}

fn describe_state(detail: &TenantDetail) -> String {
    let name = &detail.tenant.name;
    let ends = |then: &str| {
        detail.state_until.as_ref().map(|time| format!(" {then} at {time}.")).unwrap_or_default()
    };
    match (detail.tenant.state, &detail.spared) {
        (TenantState::Normal, _) => format!("{name} is normal."),
        (TenantState::Suspect, Some(why)) => {
            format!(
                "{name} would be quarantined, but {why}.{}",
                ends("Without more harm, the case is dropped")
            )
        }
        (TenantState::Suspect, None) => {
            format!(
                "{name} is a suspect: workers came to harm where it was.{}",
                ends("Without more, it is cleared")
            )
        }
        (TenantState::Probation, _) => format!(
            "{name} is on probation: it has its workers back, and more harm returns it to quarantine.{}",
            ends("Otherwise it is normal")
        ),
        (TenantState::Quarantined, _) => {
            let (why, end) = match detail.manual {
                true => ("an operator ordered it", ends("It ends")),
                false => (
                    "its requests crash or hang workers",
                    ends("Without more harm, probation starts"),
                ),
            };
            let place = detail
                .quarantine_pool
                .as_ref()
                .map_or("one worker".to_owned(), |pool| format!("pool {pool}"));
            let bar = detail
                .refused_until
                .as_ref()
                .map(|time| format!("\nIt did harm there too, so it is refused until {time}."));
            format!(
                "{name} is quarantined: {why}. It is kept to {place}, without retries.{}\n`iris release` frees it.{end}",
                bar.unwrap_or_default()
            )
        }
    }
}

fn describe_evidence(evidence: &Evidence) -> String {
    if evidence.present_at.is_empty() {
        return "This router has no evidence against it.".to_owned();
    }
    let rows = evidence.present_at.iter().map(|exhibit| {
        let harm = if exhibit.harm == Harm::Hang { "hung" } else { "crashed" };
        let trial = if exhibit.trial { ", after the tenant was moved there as a test" } else { "" };
        let what = format!(
            "{harm} with {} of its {} from this tenant{trial}",
            exhibit.requests,
            counted(exhibit.all_requests as usize, "recent request")
        );
        [
            format!("  {}", exhibit.time),
            exhibit.worker.layer.clone(),
            exhibit.worker.id.clone(),
            what,
        ]
    });
    format!(
        "It was present when {} came to harm, and absent from {} meanwhile:\n{}\
         Its score is {:.1}, and a verdict needs {:.1}. Each point makes chance 2.7 times less likely.",
        counted(evidence.present_at.len(), "worker"),
        counted(evidence.absences, "other"),
        table(rows),
        evidence.score,
        evidence.needed
    )
}
