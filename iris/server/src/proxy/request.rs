//! A request, in a form that can be sent more than once.

use http::HeaderMap;
use iris_wire::http::{Framing, RequestHead, forwardable_trailers};

use super::stream::Frame;

pub struct Request {
    pub head: RequestHead,
    /// As the worker gets it, which may differ from the client's once the body is buffered.
    pub framing: Framing,
    /// The start of the body, or all of it.
    pub body: Vec<u8>,
    pub is_whole: bool,
    pub trailers: Option<Box<HeaderMap>>,
    /// The client may wait for the worker before it sends more, as in a gRPC stream.
    pub is_duplex: bool,
}

impl Request {
    #[inline]
    pub fn new(head: RequestHead) -> Self {
        Self {
            framing: head.framing,
            is_whole: head.framing.is_empty(),
            body: Vec::new(),
            trailers: None,
            is_duplex: false,
            head,
        }
    }

    pub fn is_replayable(&self) -> bool {
        self.head.is_idempotent() && self.is_whole
    }

    /// Whether it may run at two workers at once. A `DELETE` that overtakes its twin answers 404.
    pub fn is_safe(&self) -> bool {
        self.is_whole && matches!(self.head.method(), "GET" | "HEAD" | "OPTIONS")
    }

    pub fn is_grpc(&self) -> bool {
        self.head.values("content-type").any(|kind| kind.starts_with(b"application/grpc"))
    }

    /// Keeps the next part of the body.
    pub fn buffer(&mut self, frame: Frame<'_>, tenant_header: Option<&str>) {
        match frame {
            Frame::Data(data) => self.body.extend_from_slice(data),
            Frame::End(trailers) => {
                self.is_whole = true;
                self.trailers = trailers.map(|t| Box::new(forwardable_trailers(t, tenant_header)));
                // Many WSGI applications read only a body that has a length.
                if self.trailers.is_some() {
                    self.framing = Framing::Chunked;
                } else if !self.is_duplex {
                    self.framing = Framing::Sized(self.body.len() as u64);
                }
            }
        }
    }
}
