//! A supervisor's view of serving processes, and the reaping of all its children, as PID 1 must.

use std::os::unix::process::ExitStatusExt as _;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait, waitpid};
use tokio::time::{Instant, sleep};

use super::ipc::ControlSocket;

/// How long a process may take to end once its control socket has closed.
const EXIT_TIME: Duration = Duration::from_secs(5);

pub(super) struct ServingProcess {
    pub(super) socket: ControlSocket,
    pub(super) pid: u32,
    pub(super) started: Instant,
    pub(super) has_served: bool,
}

impl ServingProcess {
    pub(super) fn kill(&self) {
        let _ = Pid::from_raw(self.pid as i32).map(|pid| kill_process(pid, Signal::KILL));
    }
}

#[derive(Default)]
pub(super) struct Children {
    /// Those that were reaped last, newest first.
    ended: Vec<(u32, ExitStatus)>,
}

impl Children {
    /// Returns whether it still has children.
    pub(super) fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => self.record_exit(pid, status.as_raw()),
                other => return other.is_ok(),
            }
        }
    }

    fn record_exit(&mut self, pid: Pid, status: i32) {
        // As PID 1 it also gets the orphans of whatever else runs in its container.
        self.ended.truncate(100);
        self.ended.insert(0, (pid.as_raw_pid() as u32, ExitStatus::from_raw(status)));
    }

    /// For a process whose control socket has closed. `None` if it was not this one's child.
    pub(super) async fn status_of(&mut self, process: &ServingProcess) -> Option<ExitStatus> {
        let pid = Pid::from_raw(process.pid as i32);
        let deadline = Instant::now() + EXIT_TIME;
        loop {
            match waitpid(pid, WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => self.record_exit(pid, status.as_raw()),
                Ok(None) if Instant::now() < deadline => sleep(Duration::from_millis(1)).await,
                Ok(None) => {
                    process.kill();
                    return None;
                }
                Err(_) => {
                    return self
                        .ended
                        .iter()
                        .find(|(pid, _)| *pid == process.pid)
                        .map(|&(_, status)| status);
                }
            }
        }
    }
}
