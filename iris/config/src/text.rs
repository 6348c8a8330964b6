//! Text files as editors save them.

use std::fmt::Display;
use std::path::Path;

use super::{Diagnostic, Problem};

/// Editors on Windows start a file with a byte order mark.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

pub(super) fn read_text(path: &Path) -> Result<String, Diagnostic> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, error))?;
    str::from_utf8(without_bom(&bytes)).map(str::to_owned).map_err(|_| {
        Problem::new(format!("{} is not UTF-8 text", path.display()), "save it as UTF-8").at(None)
    })
}

pub(super) fn unreadable(path: &Path, why: impl Display) -> Diagnostic {
    let help =
        "give the path of a readable config file with --config, or write one with `iris init`";
    Problem::new(format!("{} cannot be read: {why}", path.display()), help).at(None)
}
