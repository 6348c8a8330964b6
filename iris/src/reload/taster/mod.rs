//! The config taster: a throwaway process that reads and tries every change before the router does.
//!
//! It says which tenant it is about to try, so when it dies or falls silent, the culprit is known.

mod child;

use std::io::{self, BufRead as _, BufReader, Read, Write as _};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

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
    memory: usize,
    /// Before the first tenant, and for each.
    times: [Duration; 2],
}

impl Limits {
    /// `input` is the size of what must be parsed at once.
    pub(super) fn new(config: &Reload, input: usize) -> Self {
        let parsing = Duration::from_secs((input / PARSED_PER_SECOND) as u64);
        let memory = config.taster_memory.saturating_add(input.saturating_mul(PARSED_SIZE));
        Self { memory, times: [config.taster_time + parsing, config.taster_time] }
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

    let mut notes = BufReader::with_capacity(1 << 16, Patient(stdout, limits.times[0]));
    let (mut tenant, mut line) = (None, Vec::new());
    let cause = loop {
        line.clear();
        if notes.read_until(b'\n', &mut line).is_err() {
            break format!(
                "did not finish with it in {}",
                humantime::format_duration(notes.get_ref().1)
            );
        }
        match serde_json::from_slice(&line) {
            Ok(Note::Done) => return Ok(()),
            Ok(Note::Begin(name)) => (tenant, notes.get_mut().1) = (Some(name), limits.times[1]),
            Ok(note) => take(tenant.as_deref(), note),
            Err(_) => break format!("crashed on it ({})", taster.end()),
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
    fn end(&mut self) -> String {
        let _ = self.0.kill();
        self.0.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Taster {
    fn drop(&mut self) {
        self.end();
    }
}

/// Fails a read after a time of silence.
struct Patient<R>(R, Duration);

impl<R: Read + AsFd> Read for Patient<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let limit = Timespec::try_from(self.1).ok();
        match poll(&mut [PollFd::new(&self.0, PollFlags::IN)], limit.as_ref())? {
            0 => Err(io::ErrorKind::TimedOut.into()),
            _ => self.0.read(buffer),
        }
    }
}
