//! Putting what happens into words, for the log, the event list and the counters.

use iris_core::{Event as Decision, Harm, Health, Probe, Withheld};

use super::{Pool, ServerState};
use crate::telemetry::Event;

pub fn describe_withheld(why: Withheld) -> &'static str {
    match why {
        Withheld::Observing => "the pool only observes",
        Withheld::Exempt => "the tenant is exempt",
        Withheld::OnlyUser => "it is the pool's only user",
        Withheld::Capped => "as many tenants are in quarantine as quarantine.max_share allows",
    }
}

impl ServerState {
    /// Takes in a probe's result, or a refused connection. `cause` explains a failure.
    pub fn record_probe(&self, pool: &Pool, worker: usize, probe: Probe, cause: &str) {
        let Some(health) = pool.routing.record_probe(worker, probe, self.now()) else { return };
        self.tick_now.notify_one();
        let problem = (health == Health::Down).then(|| cause.to_owned());
        let was_down = std::mem::replace(&mut *pool.endpoints[worker].problem.lock(), problem);
        let name = pool.worker_name(worker);
        if health == Health::Down {
            tracing::warn!(
                pool = name.pool,
                layer = name.layer,
                worker = name.id,
                cause,
                "worker is down"
            );
            self.announce_worker(pool, worker, "worker_down", &format!("is down: {cause}"));
        } else if was_down.is_some() {
            tracing::info!(
                pool = name.pool,
                layer = name.layer,
                worker = name.id,
                "worker is back"
            );
            self.announce_worker(pool, worker, "worker_up", "is back");
        }
    }

    pub fn announce_worker(&self, pool: &Pool, worker: usize, kind: &str, predicate: &str) {
        let name = pool.worker_name(worker);
        let text = format!("worker {} in layer {} {predicate}", name.id, name.layer);
        self.announce(
            pool,
            kind,
            Event { layer: Some(name.layer), worker: Some(name.id), text, ..Event::default() },
        );
    }

    pub(super) fn announce_decision(&self, pool: &Pool, decision: &Decision) {
        let (kind, tenant, predicate) = match decision {
            &Decision::Lost { worker, harm, .. } => {
                let (kind, verb) = if harm == Harm::Hang {
                    ("worker_hung", "hung")
                } else {
                    ("worker_crashed", "crashed")
                };
                return self.announce_worker(pool, worker, kind, verb);
            }
            Decision::Suspected { tenant } => {
                ("tenant_suspected", tenant, "is suspected of harming workers".into())
            }
            Decision::Cleared { tenant } => {
                ("tenant_cleared", tenant, "is no longer a suspect".into())
            }
            Decision::Quarantined { tenant, manual: true } => {
                ("tenant_quarantined", tenant, "was quarantined by an operator".into())
            }
            Decision::Quarantined { tenant, .. } => (
                "tenant_quarantined",
                tenant,
                "is quarantined: its requests crash or hang workers".into(),
            ),
            Decision::Spared { tenant, why } => (
                "tenant_spared",
                tenant,
                format!("would be quarantined, but {}", describe_withheld(*why)),
            ),
            Decision::Barred { tenant, span } => (
                "tenant_barred",
                tenant,
                format!("harmed a worker in quarantine, and is refused for {} s", span.as_secs()),
            ),
            Decision::Probation { tenant } => (
                "tenant_on_probation",
                tenant,
                "has done no harm for a while, and is on probation".into(),
            ),
            Decision::Released { tenant, manual: true } => {
                ("tenant_released", tenant, "was released by an operator".into())
            }
            Decision::Released { tenant, .. } => {
                ("tenant_released", tenant, "is back to normal".into())
            }
            Decision::Resized { tenant, from, to } if to > from => {
                ("tenant_grown", tenant, format!("grew from {from} to {to} workers"))
            }
            Decision::Resized { tenant, from, to } => {
                ("tenant_shrunk", tenant, format!("shrank from {from} to {to} workers"))
            }
        };
        let text = format!("tenant {tenant} {predicate}");
        let name = pool.config.name.as_str();
        match decision {
            Decision::Quarantined { .. } | Decision::Spared { .. } => {
                tracing::warn!(kind, pool = name, tenant = &**tenant, "{text}")
            }
            _ => tracing::info!(kind, pool = name, tenant = &**tenant, "{text}"),
        }
        self.announce(
            pool,
            kind,
            Event { tenant: Some(tenant.to_string()), text, ..Event::default() },
        );
    }

    pub(super) fn announce_adoption(&self, pool: &Pool, tenant: &str, manual: bool) {
        let kind = "tenant_quarantined";
        let by = if manual { "an operator at " } else { "" };
        let text = format!("tenant {tenant} was quarantined by {by}another router");
        tracing::warn!(kind, pool = pool.config.name, tenant, "{text}");
        self.announce(
            pool,
            kind,
            Event { tenant: Some(tenant.to_owned()), text, ..Event::default() },
        );
    }

    /// For what concerns no one pool.
    pub fn announce_change(&self, kind: &str, tenant: Option<&str>, text: String) {
        self.metrics.events.with_label_values(&[kind]).inc();
        let kind = kind.to_owned();
        let tenant = tenant.map(str::to_owned);
        self.events.add(Event { kind, tenant, text, ..Event::default() });
    }

    fn announce(&self, pool: &Pool, kind: &str, event: Event) {
        self.metrics.events.with_label_values(&[kind]).inc();
        self.events.add(Event { kind: kind.to_owned(), pool: pool.config.name.clone(), ..event });
    }
}
