//! Putting what happens to workers, tenants, patterns and clients into words.

use iris_core::{Event as Decision, Subject, SubjectKind, Time, Withheld};

use super::RuntimePool;
use super::incidents::emit_incident;
use crate::store::verdicts::WorkerName;
use crate::telemetry::{EventKind, NewEvent, Telemetry};

pub fn describe_withheld(why: Withheld) -> &'static str {
    match why {
        Withheld::Observing => "the pool only observes",
        Withheld::Exempt => "it is exempt",
        Withheld::OnlyUser => "it is the pool's only user",
        Withheld::Capped => {
            "as much is in quarantine as quarantine.max_share and the router's limits allow"
        }
        Withheld::MostlyServed => "it spans tenants, and nearly all of its requests are served",
    }
}

/// `predicate` completes a sentence that starts with the worker's name.
pub fn worker_event<'a>(kind: EventKind, name: &'a WorkerName, predicate: &str) -> NewEvent<'a> {
    let text = format!("worker {} in layer {} {predicate}", name.id, name.layer);
    NewEvent::new(kind, text).pool(&name.pool).worker(&name.layer, &name.id)
}

/// One step of a case, as the kinds of event for a tenant, a pattern and a client.
type Step = [EventKind; 3];

const QUARANTINED: Step =
    [EventKind::TenantQuarantined, EventKind::PatternQuarantined, EventKind::ClientQuarantined];
const SPARED: Step = [EventKind::TenantSpared, EventKind::PatternSpared, EventKind::ClientSpared];
const BARRED: Step = [EventKind::TenantBarred, EventKind::PatternBarred, EventKind::ClientBarred];
const ON_PROBATION: Step =
    [EventKind::TenantOnProbation, EventKind::PatternOnProbation, EventKind::ClientOnProbation];
const RELEASED: Step =
    [EventKind::TenantReleased, EventKind::PatternReleased, EventKind::ClientReleased];
const CLEARED: Step =
    [EventKind::TenantCleared, EventKind::PatternReleased, EventKind::ClientReleased];

fn subject_event<'a>(
    [tenant, pattern, client]: Step,
    pool: &'a RuntimePool,
    subject: &'a Subject,
    predicate: &str,
) -> NewEvent<'a> {
    let kind = match subject.kind() {
        SubjectKind::Tenant => tenant,
        SubjectKind::Pattern => pattern,
        SubjectKind::Client => client,
    };
    NewEvent::new(kind, format!("{subject} {predicate}")).pool(&pool.config.name).subject(subject)
}

pub(super) fn emit_decision(
    telemetry: &Telemetry,
    pool: &RuntimePool,
    decision: &Decision,
    now: Time,
) {
    let emit = |step, subject: &Subject, predicate: &str| {
        telemetry.emit(subject_event(step, pool, subject, predicate));
    };
    let emit_for_tenant =
        |kind, tenant: &str, predicate: &str| emit([kind; 3], &tenant.into(), predicate);
    let emit_for_worker = |kind, worker, predicate| {
        telemetry.emit(worker_event(kind, &pool.worker_name(worker), predicate));
    };

    match decision {
        Decision::Lost(report) => emit_incident(telemetry, pool, report),
        Decision::ProbeWanted { .. } => {}
        &Decision::Failing { worker } => {
            let predicate =
                "is failing: it answers tenants with errors whom other workers serve well";
            emit_for_worker(EventKind::WorkerFailing, worker, predicate);
        }
        &Decision::Recovered { worker } => {
            emit_for_worker(EventKind::WorkerRecovered, worker, "answers well again")
        }
        Decision::Suspected { tenant } => {
            emit_for_tenant(EventKind::TenantSuspected, tenant, "is suspected of harming workers")
        }
        Decision::Cleared { subject } => emit(CLEARED, subject, "is no longer a suspect"),
        Decision::Quarantined { subject, manual: true } => {
            emit(QUARANTINED, subject, "was quarantined by an operator")
        }
        Decision::Quarantined { subject, .. } => {
            let why = describe_grounds(pool, subject, now);
            emit(
                QUARANTINED,
                subject,
                &format!("is quarantined: its requests crash or hang workers{why}"),
            );
        }
        Decision::Spared { subject, why } => {
            emit(
                SPARED,
                subject,
                &format!("would be quarantined, but {}", describe_withheld(*why)),
            );
        }
        Decision::Barred { subject, span } => {
            let predicate =
                format!("harmed a worker in quarantine, and is refused for {} s", span.as_secs());
            emit(BARRED, subject, &predicate);
        }
        Decision::Probation { subject } => {
            emit(ON_PROBATION, subject, "has done no harm for a while, and is on probation");
        }
        Decision::Released { subject, manual: true } => {
            emit(RELEASED, subject, "was released by an operator")
        }
        Decision::Released { subject, .. } => emit(RELEASED, subject, "is back to normal"),
        Decision::Resized { tenant, from, to } if to > from => emit_for_tenant(
            EventKind::TenantGrown,
            tenant,
            &format!("grew from {from} to {to} workers"),
        ),
        Decision::Resized { tenant, from, to } => emit_for_tenant(
            EventKind::TenantShrunk,
            tenant,
            &format!("shrank from {from} to {to} workers"),
        ),
    }
}

fn describe_grounds(pool: &RuntimePool, subject: &Subject, now: Time) -> String {
    let evidence = pool.routing.case(subject.clone(), now).evidence;
    match evidence.exhibits.len() {
        0 => String::new(),
        harms => format!(
            " (it was at {harms} of {} harms, and scores {:.1} where a verdict needs {:.1})",
            harms + evidence.absences,
            evidence.score,
            evidence.needed
        ),
    }
}

pub(super) fn emit_adoption(
    telemetry: &Telemetry,
    pool: &RuntimePool,
    subject: &Subject,
    manual: bool,
) {
    let by = if manual { "an operator at " } else { "" };
    let predicate = format!("was quarantined by {by}another router");
    telemetry.emit(subject_event(QUARANTINED, pool, subject, &predicate));
}
