//! A taster at work, as a process or a thread, and the line on which it speaks.

use std::io::{self, Read, Write as _};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt as _;
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{COMMAND, Job, Limits, child};
use crate::sys;

const GLANCE: Duration = Duration::from_millis(50);
/// That of a process's main thread.
const STACK: usize = 8 << 20;

/// Fails a read after a time of silence. Dropping it kills a process, and leaves a thread to itself.
pub(super) struct Running {
    notes: OwnedFd,
    /// The kernel's number for the process or thread.
    task: u32,
    process: Option<Child>,
    pub(super) limit: Duration,
}

impl Running {
    pub(super) fn process(job: &Job, limits: Limits) -> io::Result<Self> {
        let input = serde_json::to_vec(&(limits, job))?;
        let (notes, output) = io::pipe()?;
        let mut process = (sys::own_program().arg(COMMAND))
            .stdin(Stdio::piped())
            .stdout(output)
            .stderr(Stdio::null())
            .spawn()?;
        // If it has died, its silence will tell.
        let _ = process.stdin.take().map(|mut stdin| stdin.write_all(&input));
        Ok(Self {
            notes: notes.into(),
            task: process.id(),
            process: Some(process),
            limit: limits.time,
        })
    }

    pub(super) fn thread(job: Job, limits: Limits) -> io::Result<Self> {
        // Unlike a pipe, it raises no SIGPIPE in a program that may not ignore it.
        let (notes, output) = UnixStream::pair()?;
        let (tell, told) = mpsc::channel();
        std::thread::Builder::new().name("iris-taster".into()).stack_size(STACK).spawn(
            move || {
                let _ = tell.send(rustix::thread::gettid().as_raw_nonzero().get().unsigned_abs());
                child::do_job(job, output, |_| {})
            },
        )?;
        let task = told.recv().map_err(io::Error::other)?;
        Ok(Self { notes: notes.into(), task, process: None, limit: limits.time })
    }

    /// For one whose notes broke off. It is an error if that was no fault of the job's.
    pub(super) fn cause_of_death(&mut self) -> io::Result<String> {
        let Some(process) = &mut self.process else { return Ok("a panic".to_owned()) };
        let _ = process.kill();
        let status = process.wait()?;
        // It holds these back, so one that was meant for the router came as it started.
        match status.signal().is_some_and(|signal| sys::ORDERS.contains(&signal)) {
            true => Err(io::ErrorKind::Interrupted.into()),
            false => Ok(status.to_string()),
        }
    }

    /// How long it has waited for a core. That does not count: a busy machine is no tenant's fault.
    fn starved(&self) -> Duration {
        let stat =
            std::fs::read_to_string(format!("/proc/{}/schedstat", self.task)).unwrap_or_default();
        Duration::from_nanos(
            stat.split(' ').nth(1).and_then(|nanos| nanos.parse().ok()).unwrap_or(0),
        )
    }

    fn speaks_within(&self, span: Duration) -> io::Result<bool> {
        let span = Timespec::try_from(span).ok();
        Ok(poll(&mut [PollFd::new(&self.notes, PollFlags::IN)], span.as_ref())? > 0)
    }
}

impl Read for Running {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.speaks_within(GLANCE)? {
            let began = Instant::now();
            let starved = self.starved();
            while !self.speaks_within(GLANCE)? {
                if began.elapsed().saturating_sub(self.starved().saturating_sub(starved))
                    > self.limit
                {
                    return Err(io::ErrorKind::TimedOut.into());
                }
            }
        }
        Ok(rustix::io::read(&self.notes, buffer)?)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.cause_of_death();
    }
}
