//! Printing reports.

use std::io::{self, Write as _};

use clap::Args;
use iris_config::Diagnostic;
use serde::Serialize;

#[derive(Args)]
pub(super) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl Format {
    pub(super) fn print<T: Serialize>(&self, report: &T, as_text: impl FnOnce(&T) -> String) {
        match self.json {
            true => say(&serde_json::to_string_pretty(report).unwrap_or_default()),
            false => say(as_text(report).trim_end()),
        }
    }
}

/// Unlike `println!`, it does not panic when the reader has gone, as `head` does.
pub(super) fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub(super) fn show(diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        let _ = writeln!(io::stderr(), "{diagnostic}");
    }
}

/// Lines with aligned columns.
pub(super) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// "1 layer", "2 layers".
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
