//! The config taster: a throwaway process that reads and tries every change before the router does.
//!
//! It says which tenant it is about to try, so when it dies or falls silent, the culprit is known.

mod child;

use std::io::{self, BufRead as _, BufReader, Read, Write as _};

use std::os::unix::process::ExitStatusExt as _;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

pub use child::work;

use super::stamp::Stamp;
use crate::config::{Bundle, Diagnostic, Invalid, Location, Main, Problem, Reload, Source};
use crate::store::db::{Rebuilt, Record};
use crate::sys;

/// The hidden command that runs [`work`].
pub const COMMAND: &str = "taste";

/// Parsed TOML takes up to about this many times the room of its text.
const PARSED_SIZE: usize = 64;
const PARSED_PER_SECOND: usize = 500_000;
const GLANCE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    Read {
        main: Main,
        skip: Vec<String>,
    },
    /// `earlier` is present if the settings change.
    Try {
        path: Option<PathBuf>,
        settings: Bundle,
        earlier: Option<Option<Bundle>>,
        tenants: Vec<Trial>,
    },
    Rebuild {
        folder: PathBuf,
        follow_tree: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Trial {
    pub(super) name: String,
    pub(super) old: Option<Bundle>,
    /// `None` removes it.
    pub(super) new: Option<(Source, Bundle)>,
}

/// What the taster says, one JSON line each.
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// All up to the next is about this tenant.
    Begin(String),
    /// It is about to read this file.
    Reading(Stamp),
    /// Those that the settings at hand ask for. They apply from here on.
    Limits(Limits),
    Settings(Bundle),
    Tenant(Source, Bundle, Option<Location>),
    Warnings(Vec<Diagnostic>),
    Passed(Option<Record>),
    Invalid(Invalid),
    Rebuilt(Rebuilt),
    Done,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Limits {
    pub(super) memory: usize,
    /// For each note.
    pub(super) time: Duration,
}

impl Limits {
    /// They do not depend on the config, so that no config can shut out the change that mends it.
    pub(super) fn for_settings(size: usize) -> Self {
        let usual = Self::for_tenants(&Reload::default(), size);
        Self { time: usual.time + Duration::from_secs((size / PARSED_PER_SECOND) as u64), ..usual }
    }

    /// `size` is that of the main file.
    fn for_tenants(config: &Reload, size: usize) -> Self {
        let memory = config.taster_memory.saturating_add(size.saturating_mul(PARSED_SIZE));
        Self { memory, time: config.taster_time }
    }
}

/// How a job ended early.
pub(super) enum Death {
    /// No taster could be started, which is no change's fault.
    Unborn(io::Error),
    /// With the tenant that it was at.
    Died(Option<String>, Invalid),
}

/// Shows each note, with the tenant that it is about.
pub(super) fn run(
    job: &Job,
    limits: Limits,
    mut take: impl FnMut(Option<&str>, Note),
) -> Result<(), Death> {
    let input = serde_json::to_vec(&(limits, job)).map_err(|error| Death::Unborn(error.into()))?;
    let mut command = sys::own_program();
    command.arg(COMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut taster = Taster(command.spawn().map_err(Death::Unborn)?);
    // If it has died, its silence will tell.
    let _ = taster.0.stdin.take().map(|mut stdin| stdin.write_all(&input));
    let stdout = taster.0.stdout.take().ok_or(Death::Unborn(io::ErrorKind::BrokenPipe.into()))?;

    let mut notes = BufReader::with_capacity(
        1 << 16,
        Patient { stdout, pid: taster.0.id(), limit: limits.time },
    );
    let (mut tenant, mut line) = (None, Vec::new());
    let cause = loop {
        line.clear();
        if notes.read_until(b'\n', &mut line).is_err() {
            break format!(
                "did not finish with it in {}",
                humantime::format_duration(notes.get_ref().limit)
            );
        }
        match serde_json::from_slice(&line) {
            Ok(Note::Done) => return Ok(()),
            Ok(Note::Limits(limits)) => notes.get_mut().limit = limits.time,
            Ok(Note::Begin(name)) => tenant = Some(name),
            Ok(note) => take(tenant.as_deref(), note),
            Err(_) => {
                let status = taster.end().map_err(Death::Unborn)?;
                // It holds these back, so one that was meant for the router came as it started.
                if status.signal().is_some_and(|signal| sys::ORDERS.contains(&signal)) {
                    return Err(Death::Unborn(io::ErrorKind::Interrupted.into()));
                }
                break format!("crashed on it ({status})");
            }
        }
    };
    let help =
        "look for a huge or endless file, or raise reload.taster_time or reload.taster_memory";
    Err(Death::Died(
        tenant,
        Problem::new(format!("the config taster {cause}"), help).at(None).into(),
    ))
}

struct Taster(Child);

impl Taster {
    fn end(&mut self) -> io::Result<ExitStatus> {
        let _ = self.0.kill();
        self.0.wait()
    }
}

impl Drop for Taster {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// Fails a read after a time of silence.
struct Patient {
    stdout: ChildStdout,
    pid: u32,
    limit: Duration,
}

impl Patient {
    /// How long it has waited for a core. That does not count: a busy machine is no tenant's fault.
    fn starved(&self) -> Duration {
        let stat =
            std::fs::read_to_string(format!("/proc/{}/schedstat", self.pid)).unwrap_or_default();
        Duration::from_nanos(
            stat.split(' ').nth(1).and_then(|nanos| nanos.parse().ok()).unwrap_or(0),
        )
    }

    fn speaks_within(&self, span: Duration) -> io::Result<bool> {
        let span = Timespec::try_from(span).ok();
        Ok(poll(&mut [PollFd::new(&self.stdout, PollFlags::IN)], span.as_ref())? > 0)
    }
}

impl Read for Patient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.speaks_within(GLANCE)? {
            let (began, starved) = (Instant::now(), self.starved());
            while !self.speaks_within(GLANCE)? {
                if began.elapsed() > self.limit + self.starved().saturating_sub(starved) {
                    return Err(io::ErrorKind::TimedOut.into());
                }
            }
        }
        self.stdout.read(buffer)
    }
}
