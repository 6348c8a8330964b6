//! Making a new store from what a damaged one still holds.
//!
//! What the old tree leads to is copied. If it has any fault, the file's bytes are then searched for
//! the records that are still missing, and the newest copy of each is taken.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read as _;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use redb::ReadableTable as _;
use serde::{Deserialize, Serialize};

use super::envelope::{Envelope, HEADER, MARK};
use super::model::catalog_key;
use super::shelf::{parse, unseal};
use super::writer::timestamp;
use super::{
    Change, Error, FILE, Head, Kind, READ_CACHE, Record, Result, Shelf, Store, TABLE, VERSION,
    View, WRITE_CACHE, Writer, builder, guarded, private_file, witness, witnessed,
};
use crate::config::Key;

const NAMES_SHOWN: usize = 1000;
const CHUNK: usize = 1 << 20;
/// A header that states more than this is not one.
const MAX_ENTRY: usize = 64 << 20;
const INDEXED_AT_ONCE: usize = 1000;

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
            self.kept
                .iter()
                .map(|kept| format!("; the damaged file is kept as {}", kept.display())),
        );
        text
    }
}

pub(super) fn create_empty(folder: &Path) -> Result<()> {
    write_new(folder, |_| Ok(())).map(drop)
}

/// Without `follow_tree`, only the file's bytes are searched. Nothing may write to the store meanwhile.
pub fn rebuild(folder: &Path, follow_tree: bool) -> Result<Rebuilt> {
    let mut report = Rebuilt { time: timestamp(SystemTime::now()), ..Rebuilt::default() };
    let old = match follow_tree {
        true => open_old(folder),
        false => Err(Error::Damaged("its tree cannot be followed".to_owned())),
    };
    let soundness = old.as_ref().map_err(Error::clone).and_then(|old| {
        Store::verify_pages(folder).and_then(|()| old.survey(|_| ()))?;
        match old.head()?.generation < witnessed(folder) {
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
        |old: &View| old.head().map_or(true, |head| head.generation >= witnessed(folder));
    let old = old.ok().filter(is_current);

    let head = write_new(folder, |new| {
        let mut copier =
            Copier { new, report: &mut report, head: old.as_ref().and_then(|old| old.head().ok()) };
        old.as_ref().map(|old| copier.copy_tree(old)).transpose()?;
        if copier.report.damage.is_some() {
            copier.search_bytes(&folder.join(FILE), old.as_ref())?;
        }
        copier.finish(witnessed(folder))?;
        if report.damage.is_some() && folder.join(FILE).exists() {
            let kept = folder.join(format!("store.damaged-{}", report.time));
            report.kept = fs::hard_link(folder.join(FILE), &kept).ok().map(|()| kept);
        }
        Ok(())
    })?;
    Ok(Rebuilt { tenants: head.tenants, ..report })
}

fn open_old(folder: &Path) -> Result<View> {
    let path = folder.join(FILE);
    if !path.exists() {
        return Err(Error::Damaged(format!("{FILE} is missing")));
    }
    guarded(|| {
        // Only a writer can recover a file that was not closed.
        let _writer = builder(READ_CACHE).open(&path)?;
        View::of(Arc::new(builder(READ_CACHE).open_read_only(&path)?))
    })
}

/// The new file takes the store's name only once it is whole and on disk.
fn write_new(folder: &Path, fill: impl FnOnce(&mut Writer<'_>) -> Result<()>) -> Result<Head> {
    let draft = folder.join("store.new");
    let write = || {
        private_file(&draft)?.set_len(0)?;
        let database = builder(WRITE_CACHE).create(&draft)?;
        let transaction = database.begin_write()?;
        let head = Head { version: VERSION, ..Head::default() };
        let mut writer = Writer::with_head(head, Shelf(transaction.open_table(TABLE)?));
        fill(&mut writer)?;
        let (head, _) = writer.finish()?;
        transaction.commit()?;
        database.close()?;
        fs::rename(&draft, folder.join(FILE))?;
        witness(folder, head.generation);
        File::open(folder)?.sync_all()?;
        Ok(head)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))
}

struct Copier<'a, 'w> {
    new: &'a mut Writer<'w>,
    report: &'a mut Rebuilt,
    /// The newest that has been seen.
    head: Option<Head>,
}

impl Copier<'_, '_> {
    fn copy_tree(&mut self, old: &View) -> Result<()> {
        let mut kinds = vec![Kind::Record as u8, Kind::Hold as u8];
        kinds.extend(
            self.report
                .damage
                .is_none()
                .then_some([Kind::Generation as u8, Kind::Change as u8])
                .iter()
                .flatten(),
        );
        let mut failure = None;
        // Where the tree ends in a fault, the search of the bytes takes over.
        let _ = guarded(|| {
            for pair in old.0.iter()? {
                let (key, value) = pair?;
                let (key, value) = (key.value(), value.value());
                match (unseal(key, value), catalog_key(key)) {
                    (Ok(_), _) if key.first().is_some_and(|kind| kinds.contains(kind)) => {
                        failure = self.new.shelf.0.insert(key, value).err();
                    }
                    (Err(_), Some(Key::Name(name))) if Envelope::repeats(value, key) => {
                        self.report.lost_names.insert(name.to_owned());
                    }
                    _ => {}
                }
                if failure.is_some() {
                    break;
                }
            }
            Ok(())
        });
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    fn search_bytes(&mut self, path: &Path, old: Option<&View>) -> Result<()> {
        let Ok(mut file) = File::open(path) else { return Ok(()) };
        let (mut bytes, mut is_at_end, mut recovered) = (Vec::new(), false, BTreeSet::new());
        while !is_at_end {
            is_at_end = (&mut file).take(CHUNK as u64).read_to_end(&mut bytes)? == 0;
            let mut done = bytes.len().saturating_sub(MARK.len() - 1);
            for start in memchr::memmem::find_iter(&bytes, &MARK) {
                let size = Envelope::stated_size(&bytes[start..]).unwrap_or(HEADER);
                match bytes.get(start..start + size).map(Envelope::open) {
                    Some(Some(entry)) => recovered.extend(self.consider(&entry, old)?),
                    None if size <= MAX_ENTRY && !is_at_end => {
                        done = start;
                        break;
                    }
                    _ => {}
                }
            }
            bytes.drain(..done);
        }
        self.report.lost_names.retain(|name| !recovered.contains(name));
        self.report.recovered = recovered.len();
        self.report.recovered_names = recovered.into_iter().take(NAMES_SHOWN).collect();
        Ok(())
    }

    /// Takes a stray copy if nothing better is known. Returns its name if so.
    fn consider(&mut self, entry: &Envelope<'_>, old: Option<&View>) -> Result<Option<String>> {
        let (name, record): (&[u8], Option<Record>) = match entry.key.split_first() {
            Some((&kind, name)) if kind == Kind::Record as u8 => (name, parse(entry.body)?),
            Some((&kind, rest)) if kind == Kind::Change as u8 => {
                (rest.get(8..).unwrap_or_default(), parse::<Change>(entry.body)?.after)
            }
            Some((&kind, _)) if kind == Kind::Head as u8 => {
                let head: Head = parse(entry.body)?;
                if head.version > VERSION {
                    return Err(Error::TooNew(head.version));
                }
                self.head.take_if(|known| known.generation < head.generation);
                self.head.get_or_insert(head);
                return Ok(None);
            }
            _ => return Ok(None),
        };
        let key = Kind::Record.key(name);
        let known = self.new.shelf.0.get(&key[..])?;
        let known = known.and_then(|value| Some(Envelope::open(value.value())?.generation));
        if known >= Some(entry.generation) {
            return Ok(None);
        }
        self.new.head.generation = entry.generation;
        // What the tree leads to holds even against a newer copy, which is from a write that failed.
        if let Some(Ok(Some(vouched))) = old.map(|old| old.get::<Option<Record>>(&key)) {
            return self.new.put(&key, &vouched).map(|()| None);
        }
        self.new.put(&key, &record)?;
        Ok(Some(String::from_utf8_lossy(name).into_owned()))
    }

    /// Drops the marks of removed tenants, of which the new file has no older copies, and indexes the rest.
    fn finish(self, acknowledged: u64) -> Result<()> {
        let Self { new, report, head } = self;
        let old = head.unwrap_or_default();
        let (records, end) = (Kind::Record.key(""), [Kind::Record as u8 + 1]);
        let is_kept = |_: &[u8], value: &[u8]| {
            Envelope::open(value).is_some_and(|entry| entry.body != b"null")
        };
        new.shelf.0.retain_in(&records[..]..&end[..], is_kept)?;

        let generation = old.generation.max(acknowledged);
        let good = if report.damage.is_some() { generation } else { old.good };
        new.head = Head { version: VERSION, generation, good, tenants: 0, ..old };
        let mut after = String::new();
        loop {
            let mut batch = Vec::new();
            new.shelf.each_tenant(&after, |name, record| {
                batch.push((name.to_owned(), record));
                if batch.len() < INDEXED_AT_ONCE {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            })?;
            for (name, record) in &batch {
                new.index(name, None, Some(record))?;
                new.head.claims =
                    record.hosts.iter().map(|&(_, claim)| claim).fold(new.head.claims, u64::max);
            }
            new.forget_touched();
            let Some((last, _)) = batch.pop() else { break };
            after = last;
        }
        report.lost =
            old.tenants.saturating_sub(new.head.tenants).max(report.lost_names.len() as u64);
        Ok(())
    }
}
