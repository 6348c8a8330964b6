//! The tenant store: every tenant and the settings, a host index, and recent generations.
//!
//! It is one redb table, in which the first byte of a key says what kind of entry it has. Values are
//! JSON in a checksummed envelope. `docs/store.md` has the format, which every later release must read.

mod envelope;
mod model;
mod rebuild;
mod salvage;
mod shelf;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::{self, File};
use std::os::unix::fs::{FileExt as _, MetadataExt as _, OpenOptionsExt as _};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, ops};

use redb::{
    Builder, ConcurrencyMode, Database, ReadOnlyDatabase, ReadOnlyTable, ReadableDatabase as _,
    TableDefinition,
};

pub use model::{Cause, Change, Generation, Head, Kind, Record, SETTINGS};
pub use rebuild::{Rebuilt, rebuild};
pub use shelf::Shelf;
pub use writer::{Touched, Writer};

use crate::telemetry;

const FILE: &str = "store.redb";
/// Holds the last generation that was acknowledged. Damage could make the store fall back to an
/// earlier one that is sound in itself.
const WITNESS: &str = "store.generation";
const VERSION: u32 = 1;
const TABLE: TableDefinition<'_, Bytes, Bytes> = TableDefinition::new("iris");

/// The kernel caches the file, and the catalog caches tenants. A larger cache would only fill, over
/// hours, with the pages that commits have written.
const CACHE: usize = 1 << 20;

type Bytes = &'static [u8];

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the store is damaged: {0}")]
    Damaged(String),
    #[error("the store has format version {0}, which only a later release can read")]
    TooNew(u32),
    #[error("the store cannot be used: {0}")]
    Io(Arc<io::Error>),
}

pub type Result<T> = std::result::Result<T, Error>;

impl<E: Into<redb::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        use redb::Error::*;
        match error.into() {
            Io(error) if !matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof) => {
                Self::Io(error.into())
            }
            error @ (DatabaseAlreadyOpen | LockProtocolMismatch | PreviousIo | DatabaseClosed
            | Unsupported) => Self::Io(io::Error::other(error.to_string()).into()),
            error => Self::Damaged(error.to_string()),
        }
    }
}

/// redb trusts its file, and may panic on a damaged one.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = telemetry::expecting_panics(|| catch_unwind(AssertUnwindSafe(work)));
    outcome.unwrap_or_else(|_| Err(Error::Damaged("one of its pages makes no sense".to_owned())))
}

/// During an upgrade, two processes have the file open. This mode also makes every commit save what
/// the next start needs, so that opening after a crash does not walk the whole file.
fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_concurrency_mode(ConcurrencyMode::MultiWriter).set_cache_size(CACHE);
    builder
}

fn private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}

pub struct Store {
    folder: PathBuf,
    /// A failed write spoils its handle, so reading has one of its own.
    writer: Option<Database>,
    reader: Arc<ReadOnlyDatabase>,
}

/// The store as it was at one moment.
pub struct View {
    shelf: Shelf<ReadOnlyTable<Bytes, Bytes>>,
    _reader: Arc<ReadOnlyDatabase>,
}

impl ops::Deref for View {
    type Target = Shelf<ReadOnlyTable<Bytes, Bytes>>;

    fn deref(&self) -> &Self::Target {
        &self.shelf
    }
}

impl View {
    fn of(reader: Arc<ReadOnlyDatabase>) -> Result<Self> {
        guarded(|| {
            Ok(Self { shelf: Shelf(reader.begin_read()?.open_table(TABLE)?), _reader: reader })
        })
    }
}

impl Store {
    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).exists() || folder.join(WITNESS).exists()
    }

    pub fn size(folder: &Path) -> u64 {
        folder.join(FILE).metadata().map_or(0, |file| file.len())
    }

    /// Whether a file was changed or replaced after the last write.
    pub fn predates(folder: &Path, file: &Path) -> bool {
        let changed =
            |path: &Path| path.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()));
        changed(&folder.join(WITNESS)) <= changed(file)
    }

    /// Makes an empty one if there is none. The caller holds the folder's lock.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        if !Self::exists(folder) {
            rebuild::create_empty(folder)?;
        } else if !path.exists() {
            return Err(Error::Damaged(format!("{FILE} is missing")));
        }
        let store = guarded(|| {
            let writer = Some(builder().open(&path)?);
            let reader = Arc::new(builder().open_read_only(&path)?);
            Ok(Self { folder: folder.to_owned(), writer, reader })
        })?;
        let (found, acknowledged) = (store.view()?.head()?.generation, witnessed(folder));
        if found < acknowledged {
            return Err(Error::Damaged(format!(
                "it ends at generation {found}, but {acknowledged} was acknowledged"
            )));
        }
        Ok(store)
    }

    pub fn view(&self) -> Result<View> {
        View::of(self.reader.clone())
    }

    /// Counts as a write for [`Self::predates`].
    pub fn touch(&self) {
        witness(&self.folder, witnessed(&self.folder));
    }

    /// Closing writes to the file, so it must come before another process rebuilds it.
    pub fn close_writer(&mut self) {
        let _ = guarded(|| Ok(self.writer.take().map(Database::close)));
    }

    /// All or nothing, and on disk when it returns.
    pub fn write<T>(
        &mut self,
        work: impl FnOnce(&mut Writer<'_>) -> Result<T>,
    ) -> Result<(T, Touched)> {
        guarded(|| {
            let open = || builder().open(self.folder.join(FILE));
            let database = self.writer.take().map_or_else(open, Ok)?;
            let transaction = database.begin_write()?;
            let mut writer = Writer::new(transaction.open_table(TABLE)?)?;
            let made = work(&mut writer)?;
            let (head, touched) = writer.finish()?;
            transaction.commit()?;
            self.writer = Some(database);
            witness(&self.folder, head.generation);
            Ok((made, touched))
        })
    }

    /// Checks the checksum of every page that is in use. It reads the whole file.
    pub fn verify_pages(folder: &Path) -> Result<()> {
        guarded(|| {
            builder().set_check_integrity_on_open(true).open_read_only(folder.join(FILE))?;
            Ok(())
        })
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close_writer();
    }
}

/// It may lag behind the store, but never lead it.
fn witness(folder: &Path, generation: u64) {
    let file = private_file(&folder.join(WITNESS));
    let _ = file.and_then(|file| file.write_all_at(format!("{generation:020}\n").as_bytes(), 0));
}

fn witnessed(folder: &Path) -> u64 {
    let text = fs::read_to_string(folder.join(WITNESS)).unwrap_or_default();
    text.trim().parse().unwrap_or(0)
}
