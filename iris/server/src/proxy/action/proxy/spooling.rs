//! The part of a transfer that keeps its worker from waiting for a slow client.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use tracing::debug;

use super::attempt_state::Upload;
use super::transfer::Transfer;
use crate::proxy::reason::Reason;
use crate::proxy::spool::{Backlog, Pace, SpoolReader};

/// A response is spooled once its client has read less than so many bytes a second for so long. While
/// other requests wait for the worker, the second pair applies.
const SLOW_READER: (f64, Duration) = (10e6, Duration::from_millis(300));
const SLOW_READER_UNDER_LOAD: (f64, Duration) = (50e6, READER_PERIOD);
const READER_PERIOD: Duration = Duration::from_millis(20);

/// An upload that began fast cannot be spooled any more. It is cut off if it stays below this many bytes
/// a second for so long, while other requests wait for the worker.
const SLOW_UPLOAD: (f64, Duration) = (1e6, Duration::from_secs(1));
const UPLOAD_PERIOD: Duration = Duration::from_millis(250);

/// Its parts are boxed, since few attempts need any.
#[derive(Default)]
pub struct SpoolState {
    reader: Option<Box<SpoolReader>>,
    upload_pace: Option<Box<Pace>>,
    download_pace: Option<Box<Pace>>,
    /// The response is no stream, and is not spooled yet.
    pub may_spool_response: bool,
    /// The router has ended the upload.
    pub is_cut_off: bool,
}

impl SpoolState {
    /// How much of the request's spool file has been queued for the worker.
    pub fn read(&self) -> u64 {
        self.reader.as_ref().map_or(0, |reader| reader.offset())
    }
}

impl Transfer<'_, '_, '_> {
    /// Queues more of a spooled request for the worker.
    #[cold]
    pub(super) fn poll_unspool(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Reason>> {
        let reader = self.state.spool.reader.get_or_insert_default();
        match self.request.spooled.as_deref().filter(|spooled| reader.offset() < spooled.size) {
            Some(spooled) => {
                let data = ready!(reader.poll_next(cx, &spooled.file, spooled.size, false));
                self.upstream.stream().send_data(&data.map_err(|_| Reason::SpoolFailed)?);
            }
            None => {
                self.request.send_buffered(self.upstream.stream());
                self.state.upload = Upload::after_buffered(self.request);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// For when the worker waits for more of the request.
    #[cold]
    pub(super) fn check_upload_pace(&mut self, cx: &mut Context<'_>) -> Result<(), Reason> {
        let bytes = self.dispatch.ctx.log.bytes_in.get();
        let spool = &mut self.state.spool;
        let pace =
            spool.upload_pace.get_or_insert_with(|| Box::new(Pace::new(UPLOAD_PERIOD, bytes)));
        let least = if self.dispatch.lease.is_contended() { SLOW_UPLOAD.0 } else { 0.0 };
        while let Poll::Ready(slow_for) = pace.poll(cx, bytes, least) {
            if slow_for >= SLOW_UPLOAD.1 {
                spool.is_cut_off = true;
                return Err(Reason::UploadTooSlow);
            }
        }
        Ok(())
    }

    /// For when the worker waits for the client to read. Returns whether it need wait no longer.
    #[cold]
    pub(super) fn spool_if_slow(&mut self, cx: &mut Context<'_>) -> bool {
        let ctx = self.dispatch.ctx;
        let bytes = self.response.body_size();
        let spool = &mut self.state.spool;
        let pace =
            spool.download_pace.get_or_insert_with(|| Box::new(Pace::new(READER_PERIOD, bytes)));
        let (least, patience) =
            if self.dispatch.lease.is_contended() { SLOW_READER_UNDER_LOAD } else { SLOW_READER };
        while let Poll::Ready(slow_for) = pace.poll(cx, bytes, least) {
            if slow_for >= patience {
                debug!(id = %ctx.id, "the client reads slowly, so the response is spooled");
                spool.may_spool_response = false;
                let file = ctx.server().spool.file(&self.dispatch.tenant().state);
                self.response.spool(Backlog::new(file, ctx.config().limits.body_spool as u64));
                return true;
            }
        }
        false
    }
}
