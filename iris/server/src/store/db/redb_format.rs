//! Telling a file of a later redb from a damaged one. redb reports both as corrupt.

use std::fs::File;
use std::io::Read as _;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_128;

use super::{Error, Result};

const MAGIC: &[u8] = b"redb\x1a\x0a\xa9\x0d\x0a";
const SUPPORTED: u8 = 3;

/// The header ends with two commit slots. Each has the format's version first and its checksum last.
const SLOTS_AT: usize = 64;
const SLOT_SIZE: usize = 128;
const CHECKSUM_SIZE: usize = 16;

/// A stray bit changes the version in one slot, and spoils that slot's checksum.
pub(super) fn refuse_later(path: &Path) -> Result<()> {
    let mut header = [0; SLOTS_AT + 2 * SLOT_SIZE];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok();
    if !is_read || !header.starts_with(MAGIC) {
        return Ok(());
    }

    let (first, second) = header[SLOTS_AT..].split_at(SLOT_SIZE);
    let is_deliberate = |slot: &[u8]| {
        let (covered, checksum) = slot.split_at(SLOT_SIZE - CHECKSUM_SIZE);
        first[0] == second[0] || checksum == xxh3_128(covered).to_le_bytes()
    };
    match [first, second].into_iter().find(|slot| slot[0] > SUPPORTED && is_deliberate(slot)) {
        Some(slot) => Err(Error::TooNew(format!("redb's file format {}", slot[0]))),
        None => Ok(()),
    }
}
