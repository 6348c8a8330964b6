//! A pool with a clock, for tests that play a sequence of events.

use std::sync::Arc;
use std::time::Duration;

use iris_core::{
    Affinity, Event, Failure, IncidentReport, Lease, Pool, PoolSpec, PoolTenant, Probe,
    RequestLabel, Rng, Selection, Subject, TICK, TenantState, Time, Work,
};

use crate::{NO_LABEL, SelectionExt, at, get, millis, spec, tenant};

/// How long a crashed worker is down.
pub const RESTART: Duration = Duration::from_millis(1500);

/// What tenants' users ask for. Any two differ too much to be taken for one route.
pub const PAGES: [&str; 6] = ["/items/1", "/orders/2", "/search", "/feed", "/users/3", "/cart"];

/// Four layers of eight. Without a ramp, a restarted worker is like any other.
pub fn fleet(capacity: u32, change: impl FnOnce(&mut PoolSpec)) -> Pool {
    let mut spec = spec(4, 8, Some(capacity));
    spec.health.ramp = Duration::ZERO;
    change(&mut spec);
    Pool::new("seed", &spec)
}

pub struct Fixture<'a> {
    pub pool: &'a Pool,
    pub now: Time,
    pub rng: Rng,
    pub events: Vec<Event>,
    pub bystanders: Vec<Arc<PoolTenant>>,
}

impl<'a> Fixture<'a> {
    pub fn new(pool: &'a Pool, bystanders: usize) -> Self {
        let bystanders = (0..bystanders).map(|n| tenant(pool, &format!("t{n}"), 2)).collect();
        let mut fixture =
            Self { pool, now: at(1), rng: Rng::with_seed(1), events: Vec::new(), bystanders };
        (0..pool.workers().len()).for_each(|worker| fixture.probe(worker, Probe::Passed));
        fixture.tick();
        fixture
    }

    pub fn tick(&mut self) {
        self.events.extend(self.pool.tick(self.now, &mut self.rng));
    }

    pub fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.now = end.min(self.now + TICK);
            self.tick();
        }
    }

    pub fn probe(&self, worker: usize, probe: Probe) {
        self.pool.record_probe(worker, probe, self.now);
    }

    pub fn select(&mut self, tenant: &Arc<PoolTenant>) -> Selection<'a> {
        self.select_as(tenant, NO_LABEL)
    }

    pub fn select_as(&mut self, tenant: &Arc<PoolTenant>, label: &RequestLabel) -> Selection<'a> {
        self.pool.select_with(tenant, Work::Request, label, Affinity::NONE, self.now, &mut self.rng)
    }

    #[track_caller]
    pub fn send(&mut self, tenant: &Arc<PoolTenant>) -> Lease<'a> {
        self.send_as(tenant, NO_LABEL)
    }

    #[track_caller]
    pub fn send_as(&mut self, tenant: &Arc<PoolTenant>, label: &RequestLabel) -> Lease<'a> {
        let mut lease = self.select_as(tenant, label).lease();
        lease.sent(self.now, true, label);
        lease
    }

    /// Sends to one worker, by draining the others for a moment.
    #[track_caller]
    pub fn send_to(&mut self, worker: usize, tenant: &Arc<PoolTenant>) -> Lease<'a> {
        let others = || tenant.footprint().filter(|&other| other != worker);
        others().for_each(|other| self.pool.workers()[other].set_drained(true));
        let lease = self.send(tenant);
        others().for_each(|other| self.pool.workers()[other].set_drained(false));
        lease
    }

    pub fn answer(&mut self, mut lease: Lease<'a>, latency: Duration) {
        self.pass(latency);
        lease.answered(self.now, true);
        lease.finished(self.now);
    }

    /// One quick request from every bystander, so that there are others to protect and to compare with.
    pub fn serve_bystanders(&mut self) {
        for bystander in self.bystanders.clone() {
            let lease = self.send(&bystander);
            self.answer(lease, Duration::ZERO);
        }
        self.pass(millis(100));
    }

    /// Every bystander's users ask for each of the [`PAGES`], from three addresses of its own.
    pub fn serve_pages(&mut self) {
        for (turn, page) in (0..).zip(PAGES) {
            let bystanders = (0..).zip(self.bystanders.clone());
            let send = |(number, tenant): (u8, _)| {
                self.send_as(&tenant, &get(page, 3 * number + turn % 3))
            };
            let leases: Vec<_> = bystanders.map(send).collect();

            self.pass(millis(10));
            leases.into_iter().for_each(|lease| self.answer(lease, Duration::ZERO));
        }
        self.pass(millis(100));
    }

    /// Amid the usual pages, one request kills its worker. Returns the subjects that are quarantined for it.
    #[track_caller]
    pub fn kill(&mut self, tenant: &Arc<PoolTenant>, label: &RequestLabel) -> Vec<Subject> {
        self.serve_pages();
        let lease = self.send_as(tenant, label);
        let earlier = self.events.len();
        self.crash(lease);

        let verdicts = self.events[earlier..].iter().filter_map(|event| match event {
            Event::Quarantined { subject, .. } => Some(subject.clone()),
            _ => None,
        });
        verdicts.collect()
    }

    /// Sends deadly requests, numbered from 0, until one leads to a verdict. Returns its subject and the crashes.
    #[track_caller]
    pub fn kill_until_verdict(
        &mut self,
        request: impl Fn(usize) -> (Arc<PoolTenant>, RequestLabel),
    ) -> (Subject, usize) {
        for number in 0..12 {
            let (tenant, label) = request(number);
            if let Some(subject) = self.kill(&tenant, &label).pop() {
                return (subject, number + 1);
            }
        }
        panic!("no verdict within twelve crashes: {:?}", self.tenant_events());
    }

    pub fn reset(&mut self, lease: Lease<'a>) {
        assert!(lease.retry(Failure::Final, NO_LABEL, self.now, &mut self.rng).is_err());
    }

    /// The tenant's request kills its worker, which restarts. Returns the worker.
    #[track_caller]
    pub fn poison(&mut self, tenant: &Arc<PoolTenant>) -> usize {
        self.serve_bystanders();
        let lease = self.send(tenant);
        self.crash(lease)
    }

    pub fn poison_at(&mut self, worker: usize, tenant: &Arc<PoolTenant>) {
        self.serve_bystanders();
        let lease = self.send_to(worker, tenant);
        self.crash(lease);
    }

    pub fn crash(&mut self, lease: Lease<'a>) -> usize {
        let worker = lease.worker();
        self.reset(lease);
        self.probe(worker, Probe::Refused);
        self.tick();
        self.pass(RESTART);
        (0..2).for_each(|_| self.probe(worker, Probe::Passed));
        self.tick();
        worker
    }

    /// Returns the crashes that it took.
    #[track_caller]
    pub fn poison_until(&mut self, tenant: &Arc<PoolTenant>, state: TenantState) -> usize {
        let reaches = |_: &usize| {
            self.poison(tenant);
            tenant.state() == state
        };
        (1..=12).find(reaches).expect("that state within twelve crashes")
    }

    /// The workers that a hundred requests go to, one after the other.
    pub fn workers_used(&mut self, tenant: &Arc<PoolTenant>) -> Vec<usize> {
        let mut used: Vec<_> = (0..100).map(|_| self.select(tenant).lease().worker()).collect();
        used.sort_unstable();
        used.dedup();
        used
    }

    pub fn incidents(&self) -> Vec<&IncidentReport> {
        let incidents = self.events.iter().filter_map(|event| match event {
            Event::Lost(incident) => Some(incident),
            _ => None,
        });
        incidents.collect()
    }

    /// Takes the events so far, and returns those that are about tenants.
    pub fn tenant_events(&mut self) -> Vec<Event> {
        self.events
            .drain(..)
            .filter(|event| !matches!(event, Event::Lost(_) | Event::ProbeWanted { .. }))
            .collect()
    }
}
