//! Making a new store from the sound entries of an old one, and reporting what is missing.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::backup::keep_aside;
use super::copy::copy_store;
use super::{
    Error, FILE, Head, HighWaterMark, Reader, Result, SETTINGS, Store, TABLE, VERSION, View,
    Writer, builder, guarded, private_file, redb_format,
};
use crate::telemetry::timestamp;

pub(super) const DRAFT: &str = "store.new";
/// More would make a line of the log hard to read.
const NAMES_DESCRIBED: usize = 10;

/// What a rebuild came to. The admin API shows this too.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rebuilt {
    pub time: String,
    pub tenants: u64,
    /// What was wrong with the old store. Its history is then dropped.
    pub damage: Option<String>,
    /// Where the damaged file is kept.
    pub kept: Option<PathBuf>,
    /// Always zero and empty. Clients of the API expect these fields.
    pub recovered: usize,
    pub recovered_names: BTreeSet<String>,
    /// How many tenants are known to be gone, and the names that are known.
    pub lost: u64,
    pub lost_names: BTreeSet<String>,
    /// Changes by the API may be missing, so the router is not ready until an operator has seen to it.
    #[serde(default)]
    pub incomplete: bool,
}

impl Rebuilt {
    pub fn describe(&self) -> String {
        let mut text = format!("the store was rebuilt with {} tenants", self.tenants);
        text.extend(self.damage.iter().map(|damage| format!(", because {damage}")));
        if self.lost > 0 {
            text += &format!("; {} could not be found", self.lost);
        }
        if !self.lost_names.is_empty() {
            let first = self.lost_names.iter().take(NAMES_DESCRIBED);
            let names = first.map(|name| if name == SETTINGS { "the settings" } else { name });
            text += &format!(" ({})", names.collect::<Vec<_>>().join(", "));
        }
        text.extend(
            self.kept.iter().map(|kept| format!("; the old file is kept as {}", kept.display())),
        );
        text
    }
}

pub(super) fn create_empty(folder: &Path) -> Result<()> {
    write_new(folder, |_| Ok(())).map(drop)
}

/// The caller holds the folder's lock, and writes nothing meanwhile.
pub fn rebuild(folder: &Path) -> Result<Rebuilt> {
    redb_format::refuse_later(&folder.join(FILE))?;
    let high_water_mark = HighWaterMark::read(folder);

    // A writer also reads redb's own tables, where damage need not keep a reader from the entries.
    let writer_damage = damage_of(recover(folder))?;
    let old = open_old(folder);
    let soundness =
        old.as_ref().map_err(Error::clone).and_then(|old| verify(folder, old, high_water_mark));
    let damage = damage_of(soundness)?.or(writer_damage);

    let mut report = Rebuilt { time: timestamp(SystemTime::now()), damage, ..Rebuilt::default() };
    let head = write_new(folder, |new| {
        copy_store(folder, old.as_ref().ok(), new, high_water_mark, &mut report)?;
        if report.damage.is_some() {
            report.kept = keep_aside(folder, "damaged").ok().flatten();
        }
        Ok(())
    })?;
    Ok(Rebuilt { tenants: head.tenants, incomplete: head.is_incomplete, ..report })
}

/// Any other error stops the rebuild, since the old store may well be whole.
fn damage_of(check: Result<()>) -> Result<Option<String>> {
    match check {
        Ok(()) => Ok(None),
        Err(Error::Damaged(damage)) => Ok(Some(damage)),
        Err(error) => Err(error),
    }
}

/// Only a writer can recover a file that was not closed.
fn recover(folder: &Path) -> Result<()> {
    let path = existing_file(folder)?;
    guarded(|| Ok(builder().open(path)?.close()?))
}

pub(super) fn open_old(folder: &Path) -> Result<View> {
    let path = existing_file(folder)?;
    guarded(|| View::of(builder().open_read_only(path)?.into()))
}

fn existing_file(folder: &Path) -> Result<PathBuf> {
    let path = Some(folder.join(FILE)).filter(|path| path.exists());
    path.ok_or_else(|| Error::Damaged(format!("{FILE} is missing")))
}

fn verify(folder: &Path, old: &View, high_water_mark: HighWaterMark) -> Result<()> {
    // First, so that a later format is refused even if it is damaged as well.
    let head = old.head()?;
    Store::verify_pages(folder)?;
    old.scan_keys(|_| ())?;
    if head.generation < high_water_mark.generation {
        return Err(Error::Damaged("it lacks its last generations".to_owned()));
    }
    Ok(())
}

/// The new file takes the store's name only once it is whole and on disk.
pub(super) fn write_new(
    folder: &Path,
    fill: impl FnOnce(&mut Writer<'_>) -> Result<()>,
) -> Result<Head> {
    let draft = folder.join(DRAFT);
    let write = || {
        private_file(&draft)?.set_len(0)?;
        let database = builder().create(&draft)?;
        let transaction = database.begin_write()?;
        let head = Head { version: VERSION, api_tenants: Some(0), ..Head::default() };
        let mut writer = Writer::with_head(head, Reader(transaction.open_table(TABLE)?));
        fill(&mut writer)?;
        let (head, _) = writer.finish()?;
        transaction.commit()?;
        database.close()?;
        fs::rename(&draft, folder.join(FILE))?;
        HighWaterMark::of(&head).write(folder);
        File::open(folder)?.sync_all()?;
        Ok(head)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))
}
