//! `members.json`: the workers that discovery last found, for a start while it is down.
//!
//! Every later release must read this format. Add only optional fields, or raise the version and
//! convert the old one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::StateDir;

pub(super) const FILE: &str = "members.json";
const VERSION: u32 = 1;

/// By the pool's name.
pub type Saved = BTreeMap<String, StoredPool>;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    pools: T,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredPool {
    /// Where they were found.
    pub source: String,
    pub workers: Vec<StoredWorker>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredWorker {
    pub layer: String,
    pub id: String,
    pub address: SocketAddr,
    #[serde(rename = "condition")]
    pub readiness: StoredReadiness,
    /// RFC 3339. The worker has vanished, and keeps its rank until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
}

/// Apart from the core's `Readiness`, so that a change there cannot change the format.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StoredReadiness {
    Ready,
    Unready,
    Terminating,
}

impl StateDir {
    pub fn load_members(&self) -> io::Result<Saved> {
        let bytes = match fs::read(self.path().join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Saved::new()),
            read => read?,
        };
        match serde_json::from_slice(&bytes)? {
            Versioned { version: VERSION, pools } => Ok(pools),
            Versioned { version, .. } => {
                Err(io::Error::other(format!("it has the unknown version {version}")))
            }
        }
    }

    pub fn save_members(&self, pools: &Saved) -> io::Result<()> {
        self.write(FILE, &serde_json::to_string(&Versioned { version: VERSION, pools })?)
    }
}
