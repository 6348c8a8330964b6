//! The demo's workers, as child processes that are restarted when they die.

use std::io::{self, BufRead as _, BufReader, Read as _, Write as _};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use iris_core::sim::Scenario;

use super::worker::LISTENING;

pub(super) struct WorkerProcess {
    child: Child,
    pub(super) address: String,
    died: Option<Instant>,
    failing_until: Instant,
}

impl WorkerProcess {
    /// It ends with this process even if this one is killed.
    pub(super) fn start(address: &str, scenario: &Scenario) -> io::Result<Self> {
        let service = humantime::format_duration(scenario.service).to_string();
        let child = Command::new(std::env::current_exe()?)
            .args(["demo", "worker", "--tethered", "--service", &service, "--listen", address])
            .args(["--slots", &scenario.slots.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut process =
            Self { child, address: String::new(), died: None, failing_until: Instant::now() };
        let mut line = String::new();
        if let Some(output) = process.child.stdout.take() {
            BufReader::new(output).read_line(&mut line)?;
        }
        let address = line.trim().strip_prefix(LISTENING);
        process.address =
            address.ok_or_else(|| io::Error::other("a worker did not start"))?.to_owned();
        Ok(process)
    }

    /// Restarts it if that is due. Returns whether it has died since the last call.
    pub(super) fn supervise(&mut self, scenario: &Scenario) -> bool {
        match self.died {
            None if !matches!(self.child.try_wait(), Ok(None)) => {
                self.died = Some(Instant::now());
                return true;
            }
            Some(died) if died.elapsed() >= scenario.restart => {
                // Its port may be in use for a moment. The next call tries again.
                if let Ok(next) = Self::start(&self.address, scenario) {
                    *self = next;
                }
            }
            _ => {}
        }
        false
    }

    /// Kills it, or puts off its restart.
    pub(super) fn keep_stopped(&mut self) {
        let _ = self.child.kill();
        self.died = self.died.map(|_| Instant::now());
    }

    /// Makes it answer with errors, unless it does already.
    pub(super) fn fail_for(&mut self, span: Duration) {
        let order = || {
            let mut stream = TcpStream::connect(&self.address)?;
            stream.set_read_timeout(Some(Duration::from_secs(1)))?;
            write!(stream, "GET /?fail={}ms HTTP/1.1\r\nHost: a\r\n\r\n", span.as_millis())?;
            stream.read_exact(&mut [0])
        };
        if Instant::now() >= self.failing_until && order().is_ok() {
            self.failing_until = Instant::now() + span;
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.died.is_none()
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
