//! Making a new store from what a damaged one still holds.
//!
//! What the old tree leads to is copied. If it has any fault, the file's bytes are then searched for
//! the records that are still missing, and the newest copy of each is taken.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::backup::keep_aside;
use super::salvage::Copier;
use super::{
    Error, FILE, Head, Result, Shelf, Store, TABLE, VERSION, View, Witness, Writer, builder,
    guarded, private_file, redb_format,
};
use crate::telemetry::timestamp;

pub(super) const DRAFT: &str = "store.new";

/// What a rebuild came to. The admin API shows this too.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rebuilt {
    pub time: String,
    pub tenants: u64,
    /// What was wrong with the old store. Its history is then dropped.
    pub damage: Option<String>,
    /// Where the damaged file is kept.
    pub kept: Option<PathBuf>,
    /// How many records were taken from stray copies, which may be older versions, and the first names.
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
        let some = |names: &BTreeSet<String>| {
            let first = names
                .iter()
                .take(10)
                .map(|name| if name.is_empty() { "the settings" } else { name });
            first.collect::<Vec<_>>().join(", ")
        };
        let mut text = format!("the store was rebuilt with {} tenants", self.tenants);
        text.extend(self.damage.iter().map(|damage| format!(", because {damage}")));
        if self.recovered > 0 {
            text += &format!(
                "; {} came from stray copies and may be out of date ({})",
                self.recovered,
                some(&self.recovered_names)
            );
        }
        if self.lost > 0 {
            text += &format!("; {} could not be found ({})", self.lost, some(&self.lost_names));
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

/// Without `follow_tree`, only the file's bytes are searched. Nothing may write to the store meanwhile.
pub fn rebuild(folder: &Path, follow_tree: bool) -> Result<Rebuilt> {
    redb_format::refuse_later(&folder.join(FILE))?;
    let witness = Witness::read(folder);
    let mut report = Rebuilt { time: timestamp(SystemTime::now()), ..Rebuilt::default() };
    let old = match follow_tree {
        true => open_old(folder),
        false => Err(Error::Damaged("its tree cannot be followed".to_owned())),
    };
    let soundness = old.as_ref().map_err(Error::clone).and_then(|old| {
        Store::verify_pages(folder).and_then(|()| old.scan_keys(|_| ()))?;
        match old.head()?.generation < witness.generation {
            true => Err(Error::Damaged("it lacks its last generations".to_owned())),
            false => Ok(()),
        }
    });
    report.damage = match soundness {
        Ok(()) => None,
        Err(Error::Damaged(damage)) => Some(damage),
        Err(error) => return Err(error),
    };
    // A tree that ends too early would vouch for versions that have been replaced.
    let is_current =
        |old: &View| old.head().map_or(true, |head| head.generation >= witness.generation);
    let old = old.ok().filter(is_current);

    let head = write_new(folder, |new| {
        let mut copier =
            Copier { new, report: &mut report, head: old.as_ref().and_then(|old| old.head().ok()) };
        old.as_ref().map(|old| copier.copy_tree(old)).transpose()?;
        if copier.report.damage.is_some() {
            copier.search_bytes(&folder.join(FILE), old.as_ref())?;
        }
        copier.finish(witness)?;
        if report.damage.is_some() {
            report.kept = keep_aside(folder, "damaged").ok().flatten();
        }
        Ok(())
    })?;
    Ok(Rebuilt { tenants: head.tenants, incomplete: head.is_incomplete, ..report })
}

fn open_old(folder: &Path) -> Result<View> {
    let path = folder.join(FILE);
    if !path.exists() {
        return Err(Error::Damaged(format!("{FILE} is missing")));
    }
    guarded(|| {
        // Only a writer can recover a file that was not closed.
        let _writer = builder().open(&path)?;
        View::of(Arc::new(builder().open_read_only(&path)?))
    })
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
        let mut writer = Writer::with_head(head, Shelf(transaction.open_table(TABLE)?));
        fill(&mut writer)?;
        let (head, _) = writer.finish()?;
        transaction.commit()?;
        database.close()?;
        fs::rename(&draft, folder.join(FILE))?;
        Witness::of(&head).write(folder);
        File::open(folder)?.sync_all()?;
        Ok(head)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))
}
