//! The part of a response that its client has not taken yet: first a file, then what is in memory.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::HeaderMap;

use super::{CHUNK, DiskJob, SpoolReader};
use crate::proxy::reason::Reason;
use crate::proxy::stream::{BodyStream, flush};
use crate::state::SpoolFile;

pub struct Backlog {
    file: Arc<SpoolFile>,
    cap: u64,
    written: u64,
    reader: SpoolReader,
    /// Its bytes come after the file's, and before `tail`.
    writing: Option<DiskJob<(Vec<u8>, bool)>>,
    tail: Vec<u8>,
    /// The end of the body with its trailers, until the client's stream has it.
    ending: Option<Option<HeaderMap>>,
    has_disk_failed: bool,
}

impl Backlog {
    /// A response can wait in its worker, and an upload cannot. So responses leave a quarter of `cap`.
    pub fn new(file: Arc<SpoolFile>, cap: u64) -> Self {
        Self {
            file,
            cap: cap - cap / 4,
            written: 0,
            reader: SpoolReader::default(),
            writing: None,
            tail: Vec::new(),
            ending: None,
            has_disk_failed: false,
        }
    }

    /// While the disk takes no more, neither does this, and the worker must wait for the client.
    pub fn has_room(&self) -> bool {
        self.tail.len() < CHUNK
    }

    pub fn push(&mut self, data: &[u8]) {
        self.tail.extend_from_slice(data);
    }

    pub fn end(&mut self, trailers: Option<HeaderMap>) {
        self.ending = Some(trailers);
    }

    /// Ready when the client has all that was pushed. Sets `moved` if it has taken any.
    pub fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn BodyStream,
        moved: &mut bool,
    ) -> Poll<Result<(), Reason>> {
        loop {
            let sent = self.poll_send(cx, client, moved)?;
            if sent.is_ready() {
                return Poll::Ready(Ok(()));
            }
            ready!(self.poll_write(cx))?;
        }
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn BodyStream,
        moved: &mut bool,
    ) -> Poll<Result<(), Reason>> {
        loop {
            ready!(flush(client, cx, moved)).map_err(|_| Reason::ClientLeft)?;
            if self.reader.offset() < self.written {
                let data = ready!(self.reader.poll_next(cx, &self.file, self.written, true));
                client.send_data(&data.map_err(|_| Reason::SpoolFailed)?);
            } else if self.writing.is_some() {
                return Poll::Pending;
            } else if !self.tail.is_empty() {
                client.send_data(&std::mem::take(&mut self.tail));
            } else if let Some(trailers) = self.ending.take() {
                client.send_end(trailers);
            } else {
                return Poll::Ready(Ok(()));
            }
        }
    }

    /// Ready when a write has ended. With nothing to write, it waits for the client like the rest.
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Reason>> {
        let is_due = !self.has_room()
            || (self.ending.is_some() && self.written > 0 && !self.tail.is_empty());
        if self.writing.is_none()
            && is_due
            && !self.has_disk_failed
            && self.file.reserve(self.tail.len() as u64, self.cap)
        {
            let data = std::mem::take(&mut self.tail);
            self.writing = Some(Box::pin(self.file.clone().write(self.written, data)));
        }

        let Some(job) = &mut self.writing else { return Poll::Pending };
        let outcome = ready!(job.as_mut().poll(cx));
        self.writing = None;
        let (mut data, is_written) = outcome.map_err(|_| Reason::SpoolFailed)?;
        if is_written {
            self.written += data.len() as u64;
        } else {
            self.has_disk_failed = true;
            data.append(&mut self.tail);
            self.tail = data;
        }
        Poll::Ready(Ok(()))
    }
}
