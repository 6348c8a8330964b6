//! `iris init`.

use std::io;
use std::path::PathBuf;

use clap::Args;
use iris_server::store::durable;

use super::output::say;
use super::{CommandError, DEFAULT_CONFIG};

const STARTER: &str = include_str!("starter.toml");

#[derive(Args)]
pub(super) struct InitArgs {
    /// The file to write. One that exists is left alone
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
}

impl InitArgs {
    pub(super) fn execute(self) -> Result<(), CommandError> {
        let name = self.config.display();
        self.write().map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => CommandError::failed(
                format!("{name} exists already"),
                "edit that one, or name a new file with --config",
            ),
            _ => CommandError::failed(
                format!("{name} cannot be written: {error}"),
                "give --config a file in a folder that you can write to",
            ),
        })?;
        let flag = match self.config.as_os_str() == DEFAULT_CONFIG {
            true => String::new(),
            false => format!(" --config {name}"),
        };
        say(&format!(
            "Wrote {name}. It holds a new secret seed, so only you can read it.\n\
             Next, put your own host names and workers in it, and then:\n\n  \
             iris check{flag}\n  iris run{flag}"
        ));
        Ok(())
    }

    fn write(&self) -> io::Result<()> {
        let mut seed = [0; 16];
        getrandom::fill(&mut seed).map_err(|error| io::Error::other(error.to_string()))?;
        let seed = format!("{:032x}", u128::from_le_bytes(seed));
        durable::create(&self.config, STARTER.replace("{seed}", &seed).trim_end())
    }
}
