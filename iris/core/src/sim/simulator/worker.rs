//! What a simulated worker does with a request, and the faults injected into it.

use super::{HOP, SimAttempt, SimStep, Simulator};
use crate::sim::process::WorkerProcess;
use crate::sim::scenario::exponential;
use crate::sim::{Effect, Injection};

impl Simulator<'_> {
    pub(super) fn work_on(&mut self, key: usize, worker: usize) {
        let service = match (self.attempts[key].effect, self.scenario.service) {
            (Effect::Slow(span), _) => span,
            (_, mean) if self.scenario.varied_service => {
                exponential(mean.as_secs_f64(), &mut self.rng)
            }
            (_, service) => service,
        };
        let WorkerProcess { hung_until, slowdown, incarnation, .. } = self.processes[worker];
        self.schedule(
            hung_until.since(self.now) + service * slowdown.max(1) + HOP,
            SimStep::Complete { key, worker, incarnation },
        );
    }

    pub(super) fn complete(&mut self, key: usize, worker: usize) {
        let WorkerProcess { hung_until, incarnation, utilization, .. } = self.processes[worker];
        if self.now < hung_until {
            return self.schedule(
                hung_until.since(self.now),
                SimStep::Complete { key, worker, incarnation },
            );
        }
        if let Some(next) = self.processes[worker].finish(key) {
            self.work_on(next, worker);
        }

        let SimAttempt { request, effect, mut lease, .. } = self.attempts.remove(key);
        if let Effect::CrashLater(delay) = effect {
            self.schedule(delay, SimStep::DieLater { worker, incarnation });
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

    pub(super) fn inject(&mut self, worker: usize, injection: Injection) {
        let process = &mut self.processes[worker];
        let down_until = match injection {
            _ if self.now < process.down_until => return,
            Injection::Slowdown(factor) => return process.slowdown = factor,
            Injection::Report(utilization) => return process.utilization = Some(utilization),
            Injection::Hang(span) => {
                self.result.harms += u64::from(process.hung_until <= self.now);
                return process.hung_until = self.now + span;
            }
            Injection::Crash => self.now + self.scenario.restart,
            Injection::Stop => self.scenario.fault_span().end,
        };
        self.result.harms += 1;
        process.die(down_until).into_iter().for_each(|key| self.schedule(HOP, SimStep::Break(key)));
    }
}
