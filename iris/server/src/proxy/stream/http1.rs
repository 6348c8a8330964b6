//! Bodies over an HTTP/1 connection, towards a client or a worker.

use std::task::{Context, Poll, ready};

use http::HeaderMap;
use iris_wire::http::{Decoder, Encoder, Event, Framing};

use super::body::{BodyStream, Frame, Http1Parts, StreamError};
use crate::net::BufferedStream;

pub struct Http1Stream {
    pub channel: BufferedStream,
    pub decoder: Decoder,
    pub encoder: Encoder,
}

impl Http1Stream {
    pub fn new(channel: BufferedStream) -> Self {
        Self { channel, decoder: Decoder::new(Framing::Empty), encoder: Encoder::NO_BODY }
    }
}

impl BodyStream for Http1Stream {
    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame<'_>, StreamError>> {
        loop {
            let (event, used) = self.decoder.decode(self.channel.read_buf.bytes())?;
            if let Event::Data(range) = event {
                return Poll::Ready(Ok(Frame::Data(self.channel.read_buf.take(used, range))));
            }
            self.channel.read_buf.consume(used);
            if let Event::End(trailers) = event {
                return Poll::Ready(Ok(Frame::End(trailers.map(|trailers| *trailers))));
            }
            if ready!(self.channel.poll_fill_up(cx))? == 0 {
                let ended = self.decoder.ends_at_close().then_some(Frame::End(None));
                return Poll::Ready(ended.ok_or(StreamError::Closed));
            }
        }
    }

    fn send_data(&mut self, data: &[u8]) {
        self.encoder.data(self.channel.write_buf.tail(), data);
    }

    fn send_end(&mut self, trailers: Option<HeaderMap>) {
        self.encoder.end(self.channel.write_buf.tail(), trailers.as_ref());
    }

    fn queued(&self) -> usize {
        self.channel.queued()
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StreamError>> {
        self.channel.poll_send(cx).map_err(StreamError::from)
    }

    fn as_http1(&mut self) -> Option<Http1Parts<'_>> {
        let Self { channel, decoder, encoder } = self;
        Some(Http1Parts { channel, decoder, encoder })
    }
}
