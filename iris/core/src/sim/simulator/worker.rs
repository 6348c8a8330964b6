//! What a simulated worker does with a request, and the faults injected into it.

use std::time::Duration;

use super::{HOP, SimAttempt, SimStep, Simulator};
use crate::sim::process::WorkerProcess;
use crate::sim::traffic::exponential;
use crate::sim::{Effect, Injection};

impl Simulator<'_> {
    pub(super) fn work_on(&mut self, key: usize, worker: usize) {
        let attempt = &mut self.attempts[key];
        let serial = attempt.serial;
        let service = match (attempt.effect, self.scenario.service) {
            _ if self.processes[worker].is_failing => {
                attempt.effect = Effect::Error;
                Duration::ZERO
            }
            (Effect::Slow(span), _) => span,
            (_, mean) if self.scenario.varied_service => {
                exponential(mean.as_secs_f64(), &mut self.rng)
            }
            (_, service) => service,
        };
        let WorkerProcess { hung_until, slowdown, incarnation, .. } = self.processes[worker];
        self.schedule(
            hung_until.since(self.now) + service * slowdown.max(1) + HOP,
            SimStep::Complete { key, serial, worker, incarnation },
        );
    }

    pub(super) fn complete(&mut self, key: usize, worker: usize) {
        let WorkerProcess { hung_until, incarnation, utilization, .. } = self.processes[worker];
        if self.now < hung_until {
            let serial = self.attempts[key].serial;
            return self.schedule(
                hung_until.since(self.now),
                SimStep::Complete { key, serial, worker, incarnation },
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

    /// Behind a prefork server, only the process with this job dies.
    pub(super) fn kill_child(&mut self, worker: usize, key: usize) {
        self.result.harms += 1;
        if let Some(next) = self.processes[worker].finish(key) {
            self.work_on(next, worker);
        }
        self.lose(key);
    }

    fn lose(&mut self, key: usize) {
        self.attempts[key].is_lost = true;
        self.schedule(HOP, SimStep::Break(key));
    }

    pub(super) fn inject(&mut self, worker: usize, injection: Injection) {
        let process = &mut self.processes[worker];
        let down_until = match injection {
            _ if self.now < process.down_until => return,
            Injection::Slowdown(factor) => return process.slowdown = factor,
            Injection::Report(utilization) => return process.utilization = Some(utilization),
            Injection::Fail => return process.is_failing = true,
            Injection::Crash if self.scenario.prefork => {
                return process
                    .oldest_job()
                    .into_iter()
                    .for_each(|key| self.kill_child(worker, key));
            }
            Injection::Hang(span) => {
                self.result.harms += u64::from(process.hung_until <= self.now);
                return process.hung_until = self.now + span;
            }
            Injection::Crash => self.now + self.scenario.restart,
            Injection::Stop => self.scenario.fault_span().end,
        };
        self.result.harms += 1;
        process.die(down_until).into_iter().for_each(|key| self.lose(key));
    }
}
