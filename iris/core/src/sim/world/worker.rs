//! What a simulated worker does with a request, and what befalls it.

use super::{Attempt, HOP, Step, World};
use crate::sim::machine::Machine;
use crate::sim::scenario::exponential;
use crate::sim::{Effect, Injection};

impl World<'_> {
    pub(super) fn work_on(&mut self, key: usize, worker: usize) {
        let service = match (self.attempts[key].effect, self.scenario.service) {
            (Effect::Slow(span), _) => span,
            (_, mean) if self.scenario.varied_service => {
                exponential(mean.as_secs_f64(), &mut self.rng)
            }
            (_, service) => service,
        };
        let Machine { hung_until, slowdown, life, .. } = self.machines[worker];
        self.plan(
            hung_until.since(self.now) + service * slowdown.max(1) + HOP,
            Step::Complete(key, worker, life),
        );
    }

    pub(super) fn complete(&mut self, key: usize, worker: usize) {
        let Machine { hung_until, life, utilization, .. } = self.machines[worker];
        if self.now < hung_until {
            return self.plan(hung_until.since(self.now), Step::Complete(key, worker, life));
        }
        if let Some(next) = self.machines[worker].finish(key) {
            self.work_on(next, worker);
        }
        let Attempt { request, effect, mut lease, .. } = self.attempts.remove(key);
        if let Effect::CrashLater(delay) = effect {
            self.plan(delay, Step::DieLater(worker, life));
        }
        if !self.scenario.layer4 {
            lease.answered(self.now, effect != Effect::Error);
        }
        lease.finished(self.now);
        if let Some(request) = request {
            if let Some(utilization) = utilization {
                self.pools[request.router].workers()[worker].report_load(utilization, self.now);
            }
            self.end(request, effect != Effect::Error, Some(worker));
        }
    }

    pub(super) fn strike(&mut self, worker: usize, injection: Injection) {
        let machine = &mut self.machines[worker];
        let down_until = match injection {
            _ if self.now < machine.down_until => return,
            Injection::Slowdown(factor) => return machine.slowdown = factor,
            Injection::Report(utilization) => return machine.utilization = Some(utilization),
            Injection::Hang(span) => {
                self.outcome.harms += u64::from(machine.hung_until <= self.now);
                return machine.hung_until = self.now + span;
            }
            Injection::Crash => self.now + self.scenario.restart,
            Injection::Stop => self.scenario.fault_span().end,
        };
        self.outcome.harms += 1;
        machine.die(down_until).into_iter().for_each(|key| self.plan(HOP, Step::Break(key)));
    }
}
