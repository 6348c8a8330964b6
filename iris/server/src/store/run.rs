//! What a serving process leaves behind unless it stops in order, so that the next can tell how it ended.

use std::fs;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::StateDir;

const FILE: &str = "run.json";

#[derive(Serialize, Deserialize)]
pub struct Run {
    started: SystemTime,
    boot: String,
    /// By the kernel since it booted, as of the run's last second.
    oom_kills: u64,
}

impl Run {
    pub fn now(started: SystemTime) -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let counters = fs::read_to_string("/proc/vmstat").unwrap_or_default();
        let oom_kills =
            counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
        Self { started, boot, oom_kills: oom_kills.unwrap_or(0) }
    }

    /// To its parent, a process that ran out of memory looks like one that an operator killed.
    pub fn met_oom_killer_before(&self, next: &Self) -> bool {
        self.boot == next.boot && self.oom_kills < next.oom_kills
    }

    /// The most that it can have lasted.
    pub fn uptime(&self) -> Duration {
        self.started.elapsed().unwrap_or_default()
    }
}

impl StateDir {
    pub fn last_run(&self) -> Option<Run> {
        serde_json::from_str(&self.read(FILE)?).ok()
    }

    /// It is only a hint, so a full disk goes without.
    pub fn note_run(&self, run: &Run) {
        let _ = serde_json::to_string(run).map(|text| self.write(FILE, &text));
    }

    pub fn note_orderly_stop(&self) {
        let _ = fs::remove_file(self.0.join(FILE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_kill_in_the_same_boot_points_to_the_oom_killer() {
        let run = |boot: &str, oom_kills| Run {
            boot: boot.into(),
            oom_kills,
            ..Run::now(SystemTime::now())
        };
        let next = [run("a", 4), run("a", 3), run("b", 4)];
        assert_eq!(next.map(|next| run("a", 3).met_oom_killer_before(&next)), [true, false, false]);
    }
}
