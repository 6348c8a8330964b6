//! Where an embedded server's settings come from.

use std::fmt;
use std::path::PathBuf;

use iris_config::{Launch, Main, Preamble};

/// The settings of a [`Server`](crate::Server), in the TOML that the `iris` command reads. They are
/// read and checked when the server starts.
#[derive(Clone)]
#[must_use]
pub struct Config {
    main: Main,
    state_dir: Option<PathBuf>,
}

impl Config {
    /// A file, which is watched for changes as `iris run` watches it. If it is broken at a later start,
    /// the last good config in `state_dir` is served.
    pub fn from_file(path: impl Into<PathBuf>) -> Self {
        Self { main: Main::File(path.into()), state_dir: None }
    }

    /// A file's text. Paths in it are relative to the working directory.
    pub fn from_toml(text: impl Into<String>) -> Self {
        Self { main: Main::Text(text.into()), state_dir: None }
    }

    /// Where tenants, verdicts and the admin token are kept, in place of the `state_dir` key. Each
    /// server needs a folder of its own.
    pub fn state_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { state_dir: Some(path.into()), ..self }
    }

    /// With the number of threads, if only a text has it.
    pub(super) fn into_launch(self) -> (Launch, Option<usize>) {
        let Preamble { state_dir, threads } = match &self.main {
            // Its errors are told when all of it is checked.
            Main::Text(text) => toml::from_str(text).unwrap_or_default(),
            Main::File(_) => Preamble::default(),
        };
        let launch = Launch { state_dir: self.state_dir.or(state_dir), ..Launch::of(self.main) };
        (launch, threads.map(|count| count.get()))
    }
}

/// Leaves out the text, which holds the seed.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Config");
        fields.field("file", &self.main.path()).field("state_dir", &self.state_dir);
        fields.finish_non_exhaustive()
    }
}
