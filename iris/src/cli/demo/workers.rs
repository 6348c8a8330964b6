//! The demo's workers, as child processes.

use std::io::{self, BufRead as _, BufReader};
use std::process::{Child, Command, Stdio};

use super::worker::LISTENING;

pub(super) struct Process {
    child: Child,
    pub(super) address: String,
}

impl Process {
    /// It ends with this process even if this one is killed.
    pub(super) fn start(address: &str) -> io::Result<Self> {
        let child = Command::new(std::env::current_exe()?)
            .args(["demo", "worker", "--tethered", "--service", "40ms", "--listen", address])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut process = Self { child, address: String::new() };
        let mut line = String::new();
        if let Some(output) = process.child.stdout.take() {
            BufReader::new(output).read_line(&mut line)?;
        }
        let address = line.trim().strip_prefix(LISTENING);
        process.address =
            address.ok_or_else(|| io::Error::other("a worker did not start"))?.to_owned();
        Ok(process)
    }

    pub(super) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub(super) fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
