//! Room for the bodies of slow clients: unlinked files in `state_dir`, under a cap.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use iris_core::Tenant;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use crate::telemetry::LogRateLimit;

/// A tenant may take this part of the cap.
pub const TENANT_DIVISOR: u64 = 4;

/// Reads and writes that run at once, each on a thread that serves no connection.
const DISK_JOBS: usize = 4;

/// For all uploads beyond `limits.body_buffer` that are kept in memory, since they came quickly.
const MEMORY: usize = 32 << 20;

/// The store shares the disk, and must still be able to write. On a small disk it is a quarter.
const DISK_RESERVE: u64 = 64 << 20;

/// Free disk is checked, and what has been read is given back, in steps of this size.
const STEP: u64 = 1 << 20;

pub struct Spool {
    folder: PathBuf,
    reserved: AtomicU64,
    disk_jobs: Semaphore,
    memory: Arc<Semaphore>,
}

/// One body's file. It is created by the first write, and is gone once this is dropped.
pub struct SpoolFile {
    spool: Arc<Spool>,
    tenant: Arc<Tenant>,
    file: OnceLock<File>,
    reserved: AtomicU64,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Self {
        let memory = Arc::new(Semaphore::new(MEMORY));
        Self { folder, reserved: 0.into(), disk_jobs: Semaphore::new(DISK_JOBS), memory }
    }

    /// The bytes of disk that are set aside.
    pub fn reserved(&self) -> u64 {
        self.reserved.load(Relaxed)
    }

    pub fn reserve_memory(&self, size: usize) -> Option<OwnedSemaphorePermit> {
        self.memory.clone().try_acquire_many_owned(size.try_into().ok()?).ok()
    }

    pub fn file(self: &Arc<Self>, tenant: &Arc<Tenant>) -> Arc<SpoolFile> {
        let (spool, tenant) = (self.clone(), tenant.clone());
        Arc::new(SpoolFile { spool, tenant, file: OnceLock::new(), reserved: 0.into() })
    }
}

impl SpoolFile {
    pub fn reserved(&self) -> u64 {
        self.reserved.load(Relaxed)
    }

    /// Sets more disk aside, unless that takes the spool beyond `cap`, or the tenant beyond its part.
    pub fn reserve(&self, size: u64, cap: u64) -> bool {
        let add = |count: &AtomicU64, cap| {
            let sum = |taken: u64| taken.checked_add(size).filter(|&sum| sum <= cap);
            count.fetch_update(Relaxed, Relaxed, sum).is_ok()
        };
        if !add(&self.tenant.usage.spooled, cap / TENANT_DIVISOR) {
            return false;
        }
        if !add(&self.spool.reserved, cap) {
            self.tenant.usage.spooled.fetch_sub(size, Relaxed);
            return false;
        }
        self.reserved.fetch_add(size, Relaxed);
        true
    }

    /// Gives the data back, and whether it was written.
    pub async fn write(self: Arc<Self>, offset: u64, data: Vec<u8>) -> io::Result<(Vec<u8>, bool)> {
        self.off_thread(move |this| {
            let is_written =
                this.write_now(offset, &data).inspect_err(|error| this.warn(error)).is_ok();
            Ok((data, is_written))
        })
        .await
    }

    /// With `is_last_use`, the disk for all up to the end of these bytes may be given back.
    pub async fn read(
        self: Arc<Self>,
        offset: u64,
        size: usize,
        is_last_use: bool,
    ) -> io::Result<Vec<u8>> {
        // Allocated here, so that it is freed by the thread whose heap it is on.
        let mut data = vec![0; size];
        self.off_thread(move |this| {
            let file = this.file.get().ok_or(io::ErrorKind::NotFound)?;
            file.read_exact_at(&mut data, offset).inspect_err(|error| this.warn(error))?;

            let [from, to] = [offset, offset + size as u64].map(|at| at / STEP * STEP);
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            if is_last_use && from < to && fallocate(file, hole, from, to - from).is_ok() {
                this.release(to - from);
            }
            Ok(data)
        })
        .await
    }

    async fn off_thread<T: Send + 'static>(
        self: Arc<Self>,
        job: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let spool = self.spool.clone();
        let _turn = spool.disk_jobs.acquire().await.map_err(io::Error::other)?;
        spawn_blocking(move || job(&self)).await?
    }

    fn write_now(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let file = match self.file.get() {
            Some(file) => file,
            None => {
                let created = tempfile::tempfile_in(&self.spool.folder)?;
                self.file.get_or_init(|| created)
            }
        };

        if offset == 0 || offset / STEP < (offset + data.len() as u64) / STEP {
            let disk = fstatvfs(file)?;
            let [free, total] =
                [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
            if free < DISK_RESERVE.min(total / 4) {
                return Err(io::ErrorKind::StorageFull.into());
            }
        }
        file.write_all_at(data, offset)
    }

    fn release(&self, size: u64) {
        for count in [&self.reserved, &self.spool.reserved, &self.tenant.usage.spooled] {
            count.fetch_sub(size, Relaxed);
        }
    }

    fn warn(&self, error: &io::Error) {
        static FAILURES: LogRateLimit = LogRateLimit::new();
        if FAILURES.allows() {
            tracing::warn!(%error, folder = %self.spool.folder.display(), "cannot spool a body");
        }
    }
}

impl Drop for SpoolFile {
    fn drop(&mut self) {
        self.release(self.reserved());
        // Closing a large file frees its blocks, which takes time.
        if let (Some(file), Ok(runtime)) = (self.file.take(), Handle::try_current()) {
            runtime.spawn_blocking(move || drop(file));
        }
    }
}
