//! What a simulated router does with a request, as the proxy would.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::checks::{CHECKS_INVARIANTS, CheckScope};
use super::{HOP, SimAttempt, SimRequest, SimStep, Simulator};
use crate::sim::{Arrival, Effect, Fault, Injection, Scenario};
use crate::{Failure, Lease, Probe, Selection, TenantPolicy, Work};

struct GrantWaker(u64, Arc<Mutex<Vec<u64>>>);

impl Wake for GrantWaker {
    fn wake(self: Arc<Self>) {
        self.1.lock().push(self.0);
    }
}

impl<'a> Simulator<'a> {
    pub(super) fn probed(&mut self, router: usize, worker: usize, probe: Probe) {
        if self.pools[router].record_probe(worker, probe, self.now).is_some() {
            self.tick_now(router);
        }
    }

    fn tick_now(&mut self, router: usize) {
        if !std::mem::replace(&mut self.has_extra_tick[router], true) {
            self.schedule(HOP, SimStep::Tick { router, repeats: false });
        }
    }

    pub(super) fn arrive(&mut self, arrival: Arrival) {
        let router = self.rng.usize(..self.pools.len());
        let pool = &self.pools[router];
        let tenant = self.tenants.entry((router, arrival.tenant)).or_insert_with(|| {
            let mut policy = TenantPolicy::new(self.scenario.shard_size);
            if self.culprits.first() == Some(&arrival.tenant) {
                policy.weight = self.scenario.culprit_weight;
            }
            pool.tenant(&Scenario::tenant_name(arrival.tenant), policy)
        });

        let work = if self.scenario.layer4 { Work::Stream } else { Work::Request };
        let selection = pool.select(tenant, work, self.now, &mut self.rng);
        if CHECKS_INVARIANTS {
            let worker = match &selection {
                Selection::To(lease) => Some(lease.worker()),
                _ => None,
            };
            self.check_scope = CheckScope::Local { router, worker, tenant: Some(tenant.clone()) };
        }
        self.follow(SimRequest { arrival, router, deliveries: 0 }, selection);
    }

    fn follow(&mut self, request: SimRequest, selection: Selection<'a>) {
        match selection {
            Selection::To(lease) => self.start(request, lease),
            Selection::Refuse(_) => self.end(request, false, None),
            Selection::Wait(ticket) => {
                let id = self.serial + 1;
                let is_granted =
                    ticket.is_granted(&Waker::from(Arc::new(GrantWaker(id, self.granted.clone()))));
                self.schedule(
                    if is_granted { Duration::ZERO } else { ticket.deadline().since(self.now) },
                    SimStep::Redeem(id),
                );
                self.tickets.insert(id, (request, ticket));
            }
        }
    }

    pub(super) fn start(&mut self, request: SimRequest, lease: Lease<'a>) {
        let effect = match self.scenario.fault {
            Fault::BadDeploy { repeats: false, .. } if request.deliveries > 0 => Effect::Ordinary,
            _ => request.arrival.effect,
        };
        let key = self.attempts.insert(SimAttempt {
            serial: self.serial + 1,
            router: request.router,
            request: Some(request),
            effect,
            lease,
        });
        self.schedule(HOP, SimStep::Connect(key));
    }

    pub(super) fn connect(&mut self, key: usize) {
        let SimAttempt { serial, request: Some(request), effect, lease, .. } =
            &mut self.attempts[key]
        else {
            return;
        };
        let worker = lease.worker();
        let serial = *serial;
        let effect = *effect;
        let router = request.router;
        if self.now < self.processes[worker].down_until {
            self.probed(router, worker, Probe::Refused);
            return self.retry(key, Failure::Refused);
        }

        request.deliveries += 1;
        let is_post = request.arrival.is_post;
        self.result.posts_delivered_twice += u64::from(is_post && request.deliveries > 1);
        if let Some(overdue_after) =
            lease.sent(self.now, !self.scenario.layer4).filter(|_| !is_post)
        {
            self.schedule(overdue_after, SimStep::Overdue { key, serial, overdue_after });
        }

        let starts = self.processes[worker].accept(key, self.scenario.slots);
        match effect {
            Effect::Crash => return self.inject(worker, Injection::Crash),
            Effect::Hang(span) => self.inject(worker, Injection::Hang(span)),
            _ => {}
        }
        if starts {
            self.work_on(key, worker);
        }
    }

    pub(super) fn on_break(&mut self, key: usize) {
        let SimAttempt { request, lease, .. } = &mut self.attempts[key];
        let worker = lease.worker();
        match *request {
            Some(SimRequest { arrival, router, .. }) if !self.scenario.layer4 => {
                self.schedule(2 * HOP, SimStep::Probe { router, worker, repeats: false });
                self.tick_now(router);
                self.retry(key, if arrival.is_post { Failure::Final } else { Failure::Replayable });
            }
            // To a relay, a worker's death looks like an orderly close.
            request => {
                self.attempts.remove(key).lease.finished(self.now);
                request.inspect(|&request| self.end(request, false, None));
            }
        }
    }

    fn retry(&mut self, key: usize, failure: Failure) {
        let SimAttempt { request: Some(request), lease, .. } = self.attempts.remove(key) else {
            return;
        };
        match lease.retry(failure, self.now, &mut self.rng) {
            Ok(selection) => self.follow(request, selection),
            Err(_) => self.end(request, false, None),
        }
    }

    pub(super) fn hedge(&mut self, key: usize, serial: u64, overdue_after: Duration) {
        let Some(attempt) = self.attempts.get_mut(key).filter(|attempt| attempt.serial == serial)
        else {
            return;
        };
        match (attempt.lease.hedge(&mut self.rng), attempt.request) {
            (Some(lease), Some(request)) => {
                attempt.request = None;
                self.start(request, lease);
            }
            _ => self.schedule(overdue_after / 4, SimStep::Overdue { key, serial, overdue_after }),
        }
    }
}
