//! Small files that are written whole or not at all, and that only their owner can read.

use std::fs::File;
use std::io::{self, Write as _};
use std::path::Path;

use tempfile::{NamedTempFile, PersistError};

/// Readers see the old text or the new one, also after a crash. A line break is added.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    write(path, text, |draft| draft.persist(path))
}

/// The same, but it fails if the name is taken, even by a link that leads nowhere.
pub fn create(path: &Path, text: &str) -> io::Result<()> {
    write(path, text, |draft| draft.persist_noclobber(path))
}

fn write(
    path: &Path,
    text: &str,
    rename: impl FnOnce(NamedTempFile) -> Result<File, PersistError>,
) -> io::Result<()> {
    let folder = std::path::absolute(path)?.with_file_name("");
    let synced = File::open(&folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    writeln!(draft, "{text}")?;
    draft.as_file().sync_all()?;
    rename(draft)?;
    synced.sync_all()
}
