//! Putting what happens to workers and tenants into words.

use iris_core::{Event as Decision, Harm, Withheld};

use super::RuntimePool;
use crate::store::verdicts::WorkerName;
use crate::telemetry::{EventKind, NewEvent, Telemetry};

pub fn describe_withheld(why: Withheld) -> &'static str {
    match why {
        Withheld::Observing => "the pool only observes",
        Withheld::Exempt => "the tenant is exempt",
        Withheld::OnlyUser => "it is the pool's only user",
        Withheld::Capped => "as many tenants are in quarantine as quarantine.max_share allows",
    }
}

/// `predicate` completes a sentence that starts with the worker's name.
pub fn worker_event<'a>(kind: EventKind, name: &'a WorkerName, predicate: &str) -> NewEvent<'a> {
    let text = format!("worker {} in layer {} {predicate}", name.id, name.layer);
    NewEvent::new(kind, text).pool(&name.pool).worker(&name.layer, &name.id)
}

fn tenant_event<'a>(
    kind: EventKind,
    pool: &'a RuntimePool,
    tenant: &'a str,
    predicate: &str,
) -> NewEvent<'a> {
    NewEvent::new(kind, format!("tenant {tenant} {predicate}"))
        .pool(&pool.config.name)
        .tenant(tenant)
}

pub(super) fn emit_decision(telemetry: &Telemetry, pool: &RuntimePool, decision: &Decision) {
    let emit = |kind, tenant: &str, predicate: &str| {
        telemetry.emit(tenant_event(kind, pool, tenant, predicate));
    };

    match decision {
        &Decision::Lost { worker, harm, .. } => {
            let (kind, verb) = if harm == Harm::Hang {
                (EventKind::WorkerHung, "hung")
            } else {
                (EventKind::WorkerCrashed, "crashed")
            };
            telemetry.emit(worker_event(kind, &pool.worker_name(worker), verb));
        }
        Decision::Suspected { tenant } => {
            emit(EventKind::TenantSuspected, tenant, "is suspected of harming workers")
        }
        Decision::Cleared { tenant } => {
            emit(EventKind::TenantCleared, tenant, "is no longer a suspect")
        }
        Decision::Quarantined { tenant, manual: true } => {
            emit(EventKind::TenantQuarantined, tenant, "was quarantined by an operator")
        }
        Decision::Quarantined { tenant, .. } => {
            let predicate = "is quarantined: its requests crash or hang workers";
            emit(EventKind::TenantQuarantined, tenant, predicate);
        }
        Decision::Spared { tenant, why } => {
            let predicate = format!("would be quarantined, but {}", describe_withheld(*why));
            emit(EventKind::TenantSpared, tenant, &predicate);
        }
        Decision::Barred { tenant, span } => {
            let predicate =
                format!("harmed a worker in quarantine, and is refused for {} s", span.as_secs());
            emit(EventKind::TenantBarred, tenant, &predicate);
        }
        Decision::Probation { tenant } => {
            let predicate = "has done no harm for a while, and is on probation";
            emit(EventKind::TenantOnProbation, tenant, predicate);
        }
        Decision::Released { tenant, manual: true } => {
            emit(EventKind::TenantReleased, tenant, "was released by an operator")
        }
        Decision::Released { tenant, .. } => {
            emit(EventKind::TenantReleased, tenant, "is back to normal")
        }
        Decision::Resized { tenant, from, to } if to > from => {
            emit(EventKind::TenantGrown, tenant, &format!("grew from {from} to {to} workers"))
        }
        Decision::Resized { tenant, from, to } => {
            emit(EventKind::TenantShrunk, tenant, &format!("shrank from {from} to {to} workers"))
        }
    }
}

pub(super) fn emit_adoption(telemetry: &Telemetry, pool: &RuntimePool, tenant: &str, manual: bool) {
    let by = if manual { "an operator at " } else { "" };
    let predicate = format!("was quarantined by {by}another router");
    telemetry.emit(tenant_event(EventKind::TenantQuarantined, pool, tenant, &predicate));
}
