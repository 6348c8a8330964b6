//! The config taster: a throwaway process that reads and tries every change before the router does.
//!
//! It says which tenant it is about to try, so when it dies or falls silent, the culprit is known.

mod batch;
mod child;
mod running;

use std::collections::BTreeMap;
use std::io::{self, BufRead as _, BufReader};
use std::path::PathBuf;
use std::time::Duration;

pub(super) use batch::spawn_failure;
pub use child::work;
use iris_config::{Bundle, Diagnostic, Invalid, Location, Main, Reload, Source};
use running::RunningTaster;
use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;
use super::problem;
use crate::store::db::{Rebuilt, Record};

/// The hidden command that runs [`work`].
pub const COMMAND: &str = "taste";

/// Parsed TOML takes up to about this many times the room of its text.
const PARSED_SIZE: usize = 64;
const PARSED_PER_SECOND: usize = 500_000;

#[derive(Serialize, Deserialize)]
pub(super) enum TasterJob {
    Read {
        main: Main,
        skip: Vec<String>,
    },
    ReadFiles(Vec<FileSet>),
    /// `earlier` is present if the settings change.
    Try {
        path: Option<PathBuf>,
        settings: Bundle,
        earlier: Option<Option<Bundle>>,
        tenants: Vec<Trial>,
    },
    Rebuild {
        folder: PathBuf,
    },
}

/// The files that one tenant or the settings name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FileSet {
    pub(super) name: String,
    pub(super) folder: PathBuf,
    pub(super) files: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Trial {
    pub(super) name: String,
    pub(super) old: Option<Bundle>,
    /// `None` removes it.
    pub(super) new: Option<(Source, Bundle)>,
}

/// What the taster sends, one JSON line each.
#[derive(Serialize, Deserialize)]
pub(super) enum TasterMessage {
    /// All up to the next is about this tenant.
    Begin(String),
    /// It is about to read this file.
    Reading(Fingerprint),
    /// Those that the settings at hand ask for. They apply from here on.
    Limits(TasterLimits),
    Settings(Bundle),
    Tenant(Source, Bundle, Option<Location>),
    /// The contents of those of a [`FileSet`] that can be read.
    Files(BTreeMap<String, String>),
    Warnings(Vec<Diagnostic>),
    Passed(Option<Record>),
    Invalid(Invalid),
    Rebuilt(Rebuilt),
    Done,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct TasterLimits {
    pub(super) memory: usize,
    /// For each message.
    pub(super) time: Duration,
}

impl TasterLimits {
    /// They do not depend on the config, so that no config can shut out the change that fixes it.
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
pub(super) enum TasterError {
    /// No taster could be started, which is no change's fault.
    Spawn(io::Error),
    /// With the tenant that it was at.
    Crashed(Option<String>, Invalid),
}

/// Where jobs are done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taster {
    Process,
    /// Inside another program, which cannot be started again as a taster. It survives a panic and
    /// abandons a thread that hangs, but nothing caps its memory.
    Thread,
}

impl Taster {
    /// Shows each message, with the tenant that it is about.
    pub(super) fn run(
        self,
        job: TasterJob,
        limits: TasterLimits,
        mut take: impl FnMut(Option<&str>, TasterMessage),
    ) -> Result<(), TasterError> {
        let running = match self {
            Self::Process => RunningTaster::process(&job, limits),
            Self::Thread => RunningTaster::thread(job, limits),
        };

        let mut messages = BufReader::with_capacity(1 << 16, running.map_err(TasterError::Spawn)?);
        let mut tenant = None;
        let mut line = Vec::new();
        let cause = loop {
            line.clear();
            if messages.read_until(b'\n', &mut line).is_err() {
                let limit = humantime::format_duration(messages.get_ref().limit);
                break format!("did not finish with it in {limit}");
            }
            match serde_json::from_slice(&line) {
                Ok(TasterMessage::Done) => return Ok(()),
                Ok(TasterMessage::Limits(limits)) => messages.get_mut().limit = limits.time,
                Ok(TasterMessage::Begin(name)) => tenant = Some(name),
                Ok(message) => take(tenant.as_deref(), message),
                Err(_) => {
                    let cause = messages.get_mut().exit_cause().map_err(TasterError::Spawn)?;
                    break format!("crashed on it ({cause})");
                }
            }
        };

        let help =
            "look for a huge or endless file, or raise reload.taster_time or reload.taster_memory";
        Err(TasterError::Crashed(
            tenant,
            problem(format!("the config taster {cause}"), help).into(),
        ))
    }
}
