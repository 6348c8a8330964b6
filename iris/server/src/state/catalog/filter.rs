//! A Bloom filter of the store's keys. A flood of unknown names ends here, on the serving thread,
//! and takes no place in the cache or the loaders' queue.

use std::hash::BuildHasher as _;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use fastbloom::AtomicBloomFilter;
use foldhash::quality::RandomState;
use iris_config::Key;

use super::Catalog;
use crate::store::db;

/// With it full, about one unknown key in 200 gets through.
const BITS_PER_KEY: usize = 12;
const HASHES: u32 = 4;
const MIN_KEYS: usize = 1 << 16;

pub(super) struct KeyFilter {
    bits: AtomicBloomFilter,
    hasher: RandomState,
    room: usize,
    added: AtomicUsize,
}

impl KeyFilter {
    fn new(room: usize) -> Self {
        let bits = AtomicBloomFilter::with_num_bits(room * BITS_PER_KEY).hashes(HASHES);
        Self { bits, hasher: RandomState::default(), room, added: 0.into() }
    }

    pub(super) fn add(&self, key: Key<'_>) {
        let was_there = self.bits.insert_hash(self.hasher.hash_one(key));
        self.added.fetch_add(usize::from(!was_there), Relaxed);
    }

    pub(super) fn may_have(&self, key: Key<'_>) -> bool {
        self.bits.contains_hash(self.hasher.hash_one(key))
    }
}

impl Catalog {
    /// Whether the filter is missing, or too full to stop much.
    pub fn needs_scan(&self) -> bool {
        self.filter.load().as_ref().is_none_or(|filter| filter.added.load(Relaxed) > filter.room)
    }

    /// Checks every entry of the store, and makes a new filter. Only one may run at a time.
    pub fn scan(&self) -> db::Result<()> {
        let tenants = self.view().head()?.tenants as usize;
        // A name and a host or two for each tenant, unless the last filter has shown that they have
        // more.
        let known = self.filter.load().as_ref().map_or(0, |filter| filter.added.load(Relaxed));
        let room = if self.needs_scan() { known * 2 } else { known };
        let filter = Arc::new(KeyFilter::new(room.max(tenants * 3).max(MIN_KEYS)));
        let view = {
            let source = &mut *self.source.lock();
            source.next_filter = Some(filter.clone());
            source.view.clone()
        };
        let scanned = view.scan_keys(|key| filter.add(key));
        let source = &mut *self.source.lock();
        if let (Some(filter), Ok(())) = (source.next_filter.take(), &scanned) {
            self.filter.store(Some(filter));
        }
        scanned
    }
}
