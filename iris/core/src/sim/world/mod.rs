//! The event loop of a simulation.

mod router;
mod worker;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;

use super::machine::Machine;
use super::{Arrival, Effect, Ending, Injection, RequestCounts, Scenario, SimulationResult};
use crate::{Event, Lease, Pool, PoolTenant, Probe, Rng, TICK, Ticket, Time};

/// From router to worker, or back.
const HOP: Duration = Duration::from_micros(300);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Request {
    arrival: Arrival,
    router: usize,
    deliveries: u32,
}

struct Attempt<'a> {
    /// Tells it from later attempts with the same key.
    serial: u64,
    /// `None` once another attempt has taken over.
    request: Option<Request>,
    effect: Effect,
    lease: Lease<'a>,
}

/// Attempts are named by key, and workers by number. Some also carry a serial or a life.
enum Step {
    Arrive(Arrival),
    Connect(usize),
    Complete(usize, usize, u32),
    Break(usize),
    Overdue(usize, u64, Duration),
    Redeem(u64),
    Strike(usize, Injection),
    DieLater(usize, u32),
    Probe { router: usize, worker: usize, repeats: bool },
    Tick { router: usize, repeats: bool },
}

pub(super) struct World<'a> {
    scenario: &'a Scenario,
    pools: &'a [Pool],
    culprits: Vec<usize>,
    rng: Rng,
    now: Time,
    serial: u64,
    agenda: BTreeMap<(Time, u64), Step>,
    tenants: HashMap<(usize, usize), Arc<PoolTenant>>,
    machines: Vec<Machine>,
    attempts: Slab<Attempt<'a>>,
    tickets: HashMap<u64, (Request, Ticket<'a>)>,
    granted: Arc<Mutex<Vec<u64>>>,
    /// Routers with an extra tick on the agenda.
    hurried: Vec<bool>,
    latencies: [Vec<Duration>; 2],
    outcome: SimulationResult,
}

impl<'a> World<'a> {
    pub(super) fn new(scenario: &'a Scenario, pools: &'a [Pool]) -> Self {
        Self {
            scenario,
            pools,
            culprits: scenario.culprits(),
            rng: scenario.rng(4),
            now: Time::ZERO,
            serial: 0,
            agenda: BTreeMap::new(),
            tenants: HashMap::new(),
            machines: (0..scenario.workers()).map(|_| Machine::default()).collect(),
            attempts: Slab::new(),
            tickets: HashMap::new(),
            granted: Arc::default(),
            hurried: vec![false; pools.len()],
            latencies: Default::default(),
            outcome: SimulationResult {
                counts: RequestCounts::new(scenario),
                ..SimulationResult::default()
            },
        }
    }

    pub(super) fn run(mut self, mut progress: impl FnMut(Time)) -> SimulationResult {
        for router in 0..self.pools.len() {
            self.plan(Duration::ZERO, Step::Tick { router, repeats: true });
            for worker in 0..self.machines.len() {
                self.plan(Duration::ZERO, Step::Probe { router, worker, repeats: true });
            }
        }
        for (at, worker, injection) in self.scenario.injections() {
            self.plan(at.since(self.now), Step::Strike(worker, injection));
        }
        let mut arrivals = self.scenario.arrivals();
        let mut plan_arrival = |world: &mut Self| {
            arrivals
                .next()
                .inspect(|&next| world.plan(next.at.since(world.now), Step::Arrive(next)));
        };
        plan_arrival(&mut self);

        let end = self.scenario.end() + self.scenario.deadline + TICK;
        while let Some(((at, _), step)) = self.agenda.pop_first().filter(|((at, _), _)| *at < end) {
            self.now = at;
            match step {
                Step::Arrive(_) => plan_arrival(&mut self),
                Step::Tick { router: 0, repeats: true } => progress(at),
                _ => {}
            }
            self.take(step);
            let granted = std::mem::take(&mut *self.granted.lock());
            granted.into_iter().for_each(|ticket| self.plan(Duration::ZERO, Step::Redeem(ticket)));
        }
        self.conclude()
    }

    fn conclude(mut self) -> SimulationResult {
        let waiting: Vec<_> = self.tickets.values().map(|&(request, _)| request).collect();
        let sent: Vec<_> =
            self.attempts.iter().filter_map(|(_, attempt)| attempt.request).collect();
        waiting.into_iter().chain(sent).for_each(|request| self.end(request, false, None));
        self.outcome.p99 = self.latencies.map(|mut all| {
            all.sort_unstable();
            all.get(all.len() * 99 / 100).copied().unwrap_or_default()
        });
        self.outcome
    }

    fn plan(&mut self, delay: Duration, step: Step) {
        self.serial += 1;
        self.agenda.insert((self.now + delay, self.serial), step);
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Arrive(arrival) => self.arrive(arrival),
            Step::Connect(key) => self.connect(key),
            Step::Complete(key, worker, life) if self.machines[worker].life == life => {
                self.complete(key, worker)
            }
            Step::Break(key) => self.lose(key),
            Step::Overdue(key, serial, overdue_after) => self.hedge(key, serial, overdue_after),
            Step::Redeem(id) => {
                match self.tickets.remove(&id).map(|(request, ticket)| (request, ticket.redeem())) {
                    Some((request, Ok(lease))) => self.start(request, lease),
                    Some((request, Err(_))) => self.end(request, false, None),
                    None => {}
                }
            }
            Step::Strike(worker, injection) => self.strike(worker, injection),
            Step::DieLater(worker, life) if self.machines[worker].life == life => {
                self.strike(worker, Injection::Crash)
            }
            Step::Complete(..) | Step::DieLater(..) => {}
            Step::Probe { router, worker, repeats } => {
                let is_down = self.now < self.machines[worker].down_until;
                if repeats || self.pools[router].workers()[worker].in_service() {
                    self.probed(
                        router,
                        worker,
                        if is_down { Probe::Refused } else { Probe::Passed },
                    );
                }
                if repeats {
                    let wait = PROBE_INTERVAL.mul_f64(0.8 + 0.4 * self.rng.f64());
                    self.plan(wait, Step::Probe { router, worker, repeats });
                }
            }
            Step::Tick { router, repeats } => {
                let events = self.pools[router].tick(self.now, &mut self.rng).into_iter();
                let events = events.filter(|event| !matches!(event, Event::Lost { .. }));
                self.outcome.events.extend(events.map(|event| (self.now, router, event)));
                match repeats {
                    true => self.plan(TICK, Step::Tick { router, repeats }),
                    false => self.hurried[router] = false,
                }
            }
        }
    }

    fn end(&mut self, request: Request, is_good: bool, worker: Option<usize>) {
        let latency = self.now.since(request.arrival.at);
        if let Some(phase) =
            self.outcome.counts.record(&request.arrival, Ending { is_good, latency, worker })
        {
            self.latencies[phase].push(latency);
        }
    }
}
