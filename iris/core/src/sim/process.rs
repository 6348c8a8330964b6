//! A simulated worker process.

use std::collections::VecDeque;

use crate::Time;

/// Jobs are named by the keys of their attempts.
#[derive(Default)]
pub(super) struct WorkerProcess {
    pub(super) down_until: Time,
    pub(super) hung_until: Time,
    /// Counts its deaths, so that what was scheduled for an earlier incarnation is dropped.
    pub(super) incarnation: u32,
    pub(super) slowdown: u32,
    pub(super) is_failing: bool,
    pub(super) utilization: Option<f32>,
    running: Vec<usize>,
    waiting: VecDeque<usize>,
}

impl WorkerProcess {
    /// Returns whether the job starts at once.
    pub(super) fn accept(&mut self, job: usize, slots: u32) -> bool {
        let starts = self.running.len() < slots as usize;
        if starts {
            self.running.push(job)
        } else {
            self.waiting.push_back(job)
        }
        starts
    }

    /// Returns the job that starts next.
    pub(super) fn finish(&mut self, job: usize) -> Option<usize> {
        if let Some(position) = self.waiting.iter().position(|&other| other == job) {
            self.waiting.remove(position);
            return None;
        }
        self.running.retain(|&other| other != job);
        self.waiting.pop_front().inspect(|&next| self.running.push(next))
    }

    pub(super) fn oldest_job(&self) -> Option<usize> {
        self.running.first().copied()
    }

    /// Returns the jobs that are lost.
    pub(super) fn die(&mut self, down_until: Time) -> Vec<usize> {
        self.down_until = down_until;
        self.hung_until = Time::ZERO;
        self.incarnation += 1;
        self.running.drain(..).chain(self.waiting.drain(..)).collect()
    }
}
