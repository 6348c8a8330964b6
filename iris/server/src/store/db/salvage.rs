//! Copying what an old store still holds into a new one.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read as _;
use std::ops::ControlFlow;
use std::path::Path;

use iris_config::Key;
use redb::ReadableTable as _;

use super::envelope::{Envelope, HEADER, MARK};
use super::model::catalog_key;
use super::shelf::{parse, unseal};
use super::{
    Change, Error, Head, Kind, Rebuilt, Record, Result, VERSION, View, Witness, Writer, guarded,
};

const NAMES_SHOWN: usize = 1000;
const CHUNK: usize = 1 << 20;
/// A header that states more than this is not one.
const MAX_ENTRY: usize = 64 << 20;
/// More damage than this is not from single bytes.
const MAX_MENDS: usize = 32;
const INDEXED_AT_ONCE: usize = 1000;

pub(super) struct Copier<'a, 'w> {
    pub(super) new: &'a mut Writer<'w>,
    pub(super) report: &'a mut Rebuilt,
    /// The newest that has been seen.
    pub(super) head: Option<Head>,
}

impl Copier<'_, '_> {
    pub(super) fn copy_tree(&mut self, old: &View) -> Result<()> {
        let mut kinds =
            [Kind::Record, Kind::Hold, Kind::Held, Kind::Suspect].map(|kind| kind as u8).to_vec();
        kinds.extend(
            self.report
                .damage
                .is_none()
                .then_some([Kind::Generation as u8, Kind::Change as u8])
                .iter()
                .flatten(),
        );
        let mut failure = None;
        let mut mends = 0..MAX_MENDS;
        // Where the tree ends in a fault, the search of the bytes takes over.
        let _ = guarded(|| {
            for pair in old.0.iter()? {
                let (key, value) = pair?;
                let key = key.value();
                let value = value.value();
                let is_worth_mending = key.first().is_some_and(|kind| kinds.contains(kind))
                    && Envelope::open(value).is_none();
                let mended = (is_worth_mending && mends.next().is_some())
                    .then(|| Envelope::mend(value))
                    .flatten();
                let value = mended.as_deref().unwrap_or(value);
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

    pub(super) fn search_bytes(&mut self, path: &Path, old: Option<&View>) -> Result<()> {
        let Ok(mut file) = File::open(path) else { return Ok(()) };
        let mut bytes = Vec::new();
        let mut is_at_end = false;
        let mut recovered = BTreeSet::new();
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
                    return Err(Error::too_new(head.version));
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
    pub(super) fn finish(self, witness: Witness) -> Result<()> {
        let Self { new, report, head } = self;
        let current = head.as_ref().filter(|head| head.generation >= witness.generation);
        let is_current = current.is_some();
        let expected = current.map_or(witness, Witness::of).api_tenants;
        let old = head.unwrap_or_default();
        let records = Kind::Record.key("");
        let end = [Kind::Record as u8 + 1];
        let is_kept = |_: &[u8], value: &[u8]| {
            Envelope::open(value).is_some_and(|entry| entry.body != b"null")
        };
        new.shelf.0.retain_in(&records[..]..&end[..], is_kept)?;

        let generation = old.generation.max(witness.generation);
        let good = if report.damage.is_some() { generation } else { old.good };
        new.head =
            Head { version: VERSION, generation, good, tenants: 0, api_tenants: Some(0), ..old };
        if report.damage.is_some() {
            new.edits().clear();
        }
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
        // The files bring back their own tenants.
        let is_whole = match expected {
            Some(count) => new.head.api_tenants == Some(count) && (is_current || count == 0),
            None => is_current && report.lost == 0,
        };
        new.head.is_incomplete |= !is_whole;
        Ok(())
    }
}
