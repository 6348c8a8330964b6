//! Backups of all that `state_dir` holds and a router could not make again.

use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt as _, lchown};
use std::path::Path;

use super::db::{self, Head, Restored, Store, View};
use super::{ADMIN_TOKEN, LOCK, StateDir, members, verdicts};

const ATTACHED: [&str; 3] = [verdicts::FILE, members::FILE, ADMIN_TOKEN];

impl StateDir {
    /// For a command, whether or not a router runs.
    pub fn snapshot(&self) -> db::Result<View> {
        if !Store::exists(&self.0) {
            return Err(io::Error::other(format!("there is none in {}", self.0.display())).into());
        }
        // Only a writer can recover a file that was not closed. Without that need, a router that is
        // starting must not find its folder locked.
        Store::view_beside_router(&self.0).or_else(|error| {
            let _lock = self.lock().map_err(|_| error)?;
            drop(Store::open(&self.0)?);
            Store::view_beside_router(&self.0)
        })
    }

    /// `path` must be an empty file.
    pub fn back_up(&self, path: &Path) -> db::Result<Head> {
        let view = self.snapshot()?;
        let attached =
            ATTACHED.into_iter().filter_map(|name| Some((name.to_owned(), self.read(name)?)));
        view.back_up(path, &attached.collect())?;
        view.head()
    }

    /// The caller holds the lock. An admin token that is there stays: the backup's may be revoked.
    pub fn restore(&self, backup: &mut impl Read) -> db::Result<Restored> {
        let restored = db::restore(&self.0, backup)?;
        for name in ATTACHED {
            let is_kept = name == ADMIN_TOKEN && self.admin_token().is_some();
            if let Some(text) = restored.attachments.get(name).filter(|_| !is_kept) {
                self.write(name, text)?;
            }
        }
        self.give_files_to_owner()?;
        Ok(restored)
    }

    /// What root has restored must be readable by the user that runs the router.
    fn give_files_to_owner(&self) -> io::Result<()> {
        let folder = self.0.metadata()?;
        for name in ATTACHED.into_iter().chain(db::FILES).chain([LOCK]) {
            let _ = lchown(self.0.join(name), Some(folder.uid()), None);
        }
        Ok(())
    }
}
