//! Moving bytes both ways without reading them: small amounts by copying, bulk by splicing.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use super::dispatch::Dispatch;
use crate::net::{BUFFER_SIZE, BULK, BufferedStream, Timer};
use crate::proxy::reason::Reason;

/// Relays until both sides have finished. Each side's FIN is passed on by itself.
pub async fn relay(
    dispatch: &mut Dispatch<'_>,
    client: &mut BufferedStream,
    worker: &mut BufferedStream,
    timer: &mut Timer,
) -> Result<(), Reason> {
    let mut up = Flow::new(client, worker);
    let mut down = Flow::new(worker, client);
    let mut ends = Ends { client, worker, client_has_all: false, worker_has_all: false };
    let mut worker_broke = false;
    let mut moved_before = None;
    let outcome = poll_fn(|cx| {
        match up.poll(ends.client, ends.worker, cx) {
            Poll::Ready(Err(Failed::Source)) => return Poll::Ready(Err(Reason::ClientLeft)),
            // What the worker said before it stopped reading is still to be delivered. But the write
            // has used up the socket's error, so its end will look like a clean one.
            Poll::Ready(Err(Failed::Sink)) => worker_broke = !down.source_ended,
            Poll::Ready(Ok(())) => ends.worker_has_all = true,
            Poll::Pending => {}
        }
        down.may_finish = !worker_broke;
        let read_before = down.read;
        let downward = down.poll(ends.worker, ends.client, cx);
        if down.read > read_before {
            dispatch.note_activity();
            if read_before == 0 {
                dispatch.note_answer(Some(true));
            }
        }
        // Blame needs the moment at which the worker closed, however long the client takes to.
        if down.source_ended || downward.is_ready() {
            dispatch.lease.finished(dispatch.now());
        }
        match downward {
            Poll::Ready(Err(Failed::Source)) => {
                dispatch.note_failure(Reason::WorkerClosed, "it reset the connection");
                return Poll::Ready(Err(Reason::WorkerClosed));
            }
            Poll::Ready(Err(Failed::Sink)) => return Poll::Ready(Err(Reason::ClientLeft)),
            Poll::Ready(Ok(())) => ends.client_has_all = true,
            Poll::Pending => {}
        }
        let (wait, reason) = match (up.is_over, down.is_over) {
            (true, true) => return Poll::Ready(Ok(())),
            (_, true) => (dispatch.ctx.config().timeouts.body, Reason::ClientTimeout),
            _ => (dispatch.pool.config.timeouts.stream, Reason::StreamTimeout),
        };
        let moved = Some((up.progress(ends.worker), down.progress(ends.client), down.is_over));
        if std::mem::replace(&mut moved_before, moved) != moved {
            timer.set(wait);
        }
        timer.poll(cx).map(|()| Err(reason))
    })
    .await;
    dispatch.ctx.log.bytes_in.update(|before| before + up.read);
    dispatch.ctx.log.bytes_out.update(|before| before + down.read);
    outcome
}

/// However the relay ends, a side that did not get all that the other sent gets a reset.
struct Ends<'a> {
    client: &'a mut BufferedStream,
    worker: &'a mut BufferedStream,
    client_has_all: bool,
    worker_has_all: bool,
}

impl Drop for Ends<'_> {
    fn drop(&mut self) {
        for (side, has_all) in
            [(&self.client, self.client_has_all), (&self.worker, self.worker_has_all)]
        {
            if !has_all {
                side.stream.reset_on_close();
            }
        }
    }
}

enum Failed {
    Source,
    Sink,
}

/// One direction. It reads only when all that it read before has been written.
struct Flow {
    read: u64,
    in_bulk: bool,
    source_ended: bool,
    /// Whether the end of the source can be taken for a clean one.
    may_finish: bool,
    is_over: bool,
}

impl Flow {
    fn new(from: &mut BufferedStream, to: &mut BufferedStream) -> Self {
        let early = std::mem::take(&mut from.read_buf);
        if !early.is_empty() {
            to.write_buf.tail().extend_from_slice(early.bytes());
        }
        Self {
            read: early.len() as u64,
            in_bulk: false,
            source_ended: false,
            may_finish: true,
            is_over: false,
        }
    }

    /// Changes whenever bytes have moved.
    fn progress(&self, to: &BufferedStream) -> (u64, usize) {
        (self.read, to.queued())
    }

    /// Ready once only.
    fn poll(
        &mut self,
        from: &mut BufferedStream,
        to: &mut BufferedStream,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failed>> {
        if self.is_over {
            return Poll::Pending;
        }
        let outcome = ready!(self.poll_to_end(from, to, cx));
        self.is_over = true;
        Poll::Ready(outcome)
    }

    fn poll_to_end(
        &mut self,
        from: &mut BufferedStream,
        to: &mut BufferedStream,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failed>> {
        while !self.source_ended {
            ready!(to.poll_send(cx)).map_err(|_| Failed::Sink)?;
            let read = match self.in_bulk {
                true => to.poll_splice(cx, from, usize::MAX),
                false => from.stream.poll_read_into(cx, &mut to.write_buf, BUFFER_SIZE),
            };
            let size = match ready!(read) {
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => 0,
                read => read.map_err(|_| Failed::Source)?,
            };
            self.read += size as u64;
            self.source_ended = size == 0;
            self.in_bulk = size >= BULK;
        }
        if !self.may_finish {
            return Poll::Ready(Err(Failed::Source));
        }
        to.poll_finish(cx).map_err(|_| Failed::Sink)
    }
}
