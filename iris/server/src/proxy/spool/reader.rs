//! Reading a spool file from its start.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{CHUNK, DiskJob};
use crate::state::SpoolFile;

#[derive(Default)]
pub struct SpoolReader {
    offset: u64,
    job: Option<DiskJob<Vec<u8>>>,
}

impl SpoolReader {
    /// How much has been read.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next piece of the file's first `size` bytes, of which some must be left.
    pub fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        file: &Arc<SpoolFile>,
        size: u64,
        is_last_use: bool,
    ) -> Poll<io::Result<Vec<u8>>> {
        let wanted = (size - self.offset).min(CHUNK as u64) as usize;
        let job = self
            .job
            .get_or_insert_with(|| Box::pin(file.clone().read(self.offset, wanted, is_last_use)));
        let data = ready!(job.as_mut().poll(cx));
        self.job = None;
        Poll::Ready(data.inspect(|data| self.offset += data.len() as u64))
    }
}
