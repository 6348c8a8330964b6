//! Printing and saving reports.

use std::io::{self, Write as _};
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::CommandError;
use crate::Error;
use crate::report::{Document, printable};

#[derive(Args)]
pub(super) struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a self-contained report with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Output {
    /// `report` is for programs and `document` for people.
    pub(super) fn show(
        &self,
        report: &impl Serialize,
        document: &Document,
    ) -> Result<(), CommandError> {
        let failed = |cause: String, help| CommandError::Failed(Error::new(cause, help));
        if let Some(path) = &self.html {
            document.to_html().and_then(|page| std::fs::write(path, page)).map_err(|error| {
                let cause = format!("{} cannot be written: {error}", path.display());
                failed(cause, "give --html a file in a folder that you can write to")
            })?;
        }
        let text = match self.json {
            true => serde_json::to_string_pretty(report).map_err(io::Error::other),
            false => Ok(document.to_text()),
        };
        match text.and_then(|text| writeln!(io::stdout(), "{text}")) {
            // A reader that has gone, as `head` does, has all that it wanted.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(failed(format!("the report cannot be printed: {error}"), "check where it goes"))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn diagnostic(severity: &str, error: &Error) -> String {
    format!("{severity}: {}\n  help: {}", printable(&error.to_string()), printable(error.help()))
}

pub(super) fn print_to_stderr(text: &str) {
    for line in text.lines() {
        let _ = writeln!(io::stderr(), "{}", printable(line));
    }
}
