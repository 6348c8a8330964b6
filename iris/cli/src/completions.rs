//! `iris completions`.

use clap::{Args, Command};
use clap_complete::Shell;

use super::CommandError;
use super::output::say;

#[derive(Args)]
pub(super) struct CompletionsArgs {
    /// The shell. In bash, try it with: source <(iris completions bash)
    shell: Shell,
}

impl CompletionsArgs {
    pub(super) fn execute(self, all: &Command) -> Result<(), CommandError> {
        // The generators would offer hidden commands too.
        let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
        let mut iris = Command::new("iris").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
        // They also panic if the reader has gone.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut iris, "iris", &mut script);
        say(String::from_utf8_lossy(&script).trim_end());
        Ok(())
    }
}
