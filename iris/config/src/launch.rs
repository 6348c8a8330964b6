//! What `iris run` is given, and the two keys that are needed before the file can be tasted.

use std::fs::File;
use std::io::{BufRead as _, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::text::unreadable;
use super::values::Count;
use super::{Bundle, Config, Diagnostic, Invalid, LogFormat, read_text, without_bom};

#[derive(Clone, Serialize, Deserialize)]
pub enum Main {
    File(PathBuf),
    /// Text that the program made from flags.
    Text(String),
}

#[derive(Clone)]
pub struct Launch {
    pub main: Main,
    /// These take the place of the config's.
    pub state_dir: Option<PathBuf>,
    pub admin: Option<SocketAddr>,
    pub log_format: Option<LogFormat>,
}

/// Top-level keys, read line by line: the rest of the file may be huge or broken.
#[derive(Default, Deserialize)]
pub struct Preamble {
    pub state_dir: Option<PathBuf>,
    pub threads: Option<Count<1, 1024>>,
}

impl Main {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Text(_) => None,
        }
    }

    /// For a path that is no regular file.
    pub fn missing(&self) -> Diagnostic {
        let path = self.path().unwrap_or(Path::new(""));
        let why = path
            .metadata()
            .map_or_else(|error| error.to_string(), |_| "it is not a regular file".to_owned());
        unreadable(path, why)
    }

    pub fn read(&self) -> Result<String, Diagnostic> {
        match self {
            Self::File(path) => read_text(path),
            Self::Text(text) => Ok(text.clone()),
        }
    }
}

impl Launch {
    pub fn of(main: Main) -> Self {
        Self { main, state_dir: None, admin: None, log_format: None }
    }

    pub fn config(&self, settings: &Bundle) -> Result<Config, Invalid> {
        let mut config = Config::from_bundle(settings, self.main.path())?;
        config.admin.address = self.admin.unwrap_or(config.admin.address);
        config.log.format = self.log_format.unwrap_or(config.log.format);
        Ok(config)
    }

    pub fn preamble(&self) -> Preamble {
        let mut found = Preamble::default();
        let path = self.main.path().filter(|path| path.is_file());
        let lines = path
            .and_then(|path| File::open(path).ok())
            .map(|file| BufReader::new(file).split(b'\n'));
        for line in lines.into_iter().flatten().map_while(Result::ok) {
            let line = String::from_utf8_lossy(without_bom(&line));
            let line = line.trim();
            if line.starts_with('[') && line.parse::<toml::Table>().is_ok() {
                break;
            }
            let key = line.trim_start_matches(['"', '\'']);
            if (key.starts_with("state_dir") || key.starts_with("threads"))
                && let Ok(Preamble { state_dir, threads }) = toml::from_str(line)
            {
                found.state_dir = found.state_dir.or(state_dir);
                found.threads = found.threads.or(threads);
            }
        }
        let folder = path.and_then(Path::parent).unwrap_or(Path::new(""));
        let state_dir = self.state_dir.clone().or(found.state_dir.map(|dir| folder.join(dir)));
        Preamble { state_dir, ..found }
    }
}
