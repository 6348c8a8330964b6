//! `events.json`: the latest events and incidents, which are most wanted just after a restart.
//!
//! Every later release must read this format. Add only optional fields, or raise the version and
//! convert the old one.

use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::StateDir;
use crate::telemetry::{EventRecord, Incident};

const FILE: &str = "events.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved<E, I> {
    version: u32,
    events: Vec<E>,
    incidents: Vec<I>,
}

impl StateDir {
    pub fn load_events(&self) -> io::Result<(Vec<EventRecord>, Vec<Incident>)> {
        let bytes = match fs::read(self.path().join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Default::default()),
            read => read?,
        };
        match serde_json::from_slice(&bytes)? {
            Saved { version: VERSION, events, incidents } => Ok((known(events), known(incidents))),
            Saved { version, .. } => {
                Err(io::Error::other(format!("it has the unknown version {version}")))
            }
        }
    }

    pub fn save_events(
        &self,
        events: Vec<EventRecord>,
        incidents: Vec<Incident>,
    ) -> io::Result<()> {
        self.write(FILE, &serde_json::to_string(&Saved { version: VERSION, events, incidents })?)
    }
}

/// After a downgrade, some may be of kinds that this release does not have.
fn known<T: DeserializeOwned>(records: Vec<Value>) -> Vec<T> {
    records.into_iter().filter_map(|record| serde_json::from_value(record).ok()).collect()
}
