//! What was last acknowledged, in a file beside the store.
//!
//! Damage can make the store fall back to an earlier state that is sound in itself, or leave nothing
//! to say what it held. The mark may lag behind the store, but never leads it.

use std::fs;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use super::{Head, private_file};

pub(super) const FILE: &str = "store.generation";

#[derive(Clone, Copy)]
pub(super) struct HighWaterMark {
    pub(super) generation: u64,
    pub(super) api_tenants: Option<u64>,
}

impl HighWaterMark {
    pub(super) fn of(head: &Head) -> Self {
        Self { generation: head.generation, api_tenants: head.api_tenants }
    }

    pub(super) fn read(folder: &Path) -> Self {
        let text = fs::read_to_string(folder.join(FILE)).unwrap_or_default();
        let mut numbers = text.lines().map(|line| line.trim().parse().ok());
        Self {
            generation: numbers.next().flatten().unwrap_or(0),
            api_tenants: numbers.next().flatten(),
        }
    }

    /// In place and at a fixed size, so that it needs no room on a full disk.
    pub(super) fn write(self, folder: &Path) {
        let api_tenants = self.api_tenants.map(|count| count.to_string()).unwrap_or_default();
        let text = format!("{:020}\n{api_tenants:>20}\n", self.generation);
        let _ =
            private_file(&folder.join(FILE)).and_then(|file| file.write_all_at(text.as_bytes(), 0));
    }
}
