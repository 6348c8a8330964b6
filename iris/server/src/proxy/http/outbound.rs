//! A request as it will go to a worker, in a form that can be sent more than once.

use http::{HeaderMap, HeaderName, Uri, header};
use iris_wire::http::{Framing, forwardable_trailers};

use super::end::Piece;
use crate::proxy::rules::SizeWatch;

pub(super) struct Outbound {
    /// From [`Request::forwarded_head`](iris_wire::http::Request::forwarded_head).
    pub(super) head: Vec<u8>,
    pub(super) framing: Framing,
    /// The start of the body, or all of it.
    pub(super) body: Vec<u8>,
    pub(super) is_whole: bool,
    pub(super) trailers: Option<Box<HeaderMap>>,
    pub(super) size_watch: SizeWatch,
    pub(super) is_head: bool,
    pub(super) is_idempotent: bool,
    pub(super) logs_in_connection: bool,
    pub(super) is_grpc: bool,
    pub(super) asks_upgrade: bool,
    /// The client may wait for the worker before it sends more, as in a gRPC stream.
    pub(super) is_duplex: bool,
    /// The client waits for a `100 Continue` that has not been sent yet.
    pub(super) awaits_invitation: bool,
}

impl Outbound {
    pub(super) fn is_replayable(&self) -> bool {
        self.is_idempotent && self.is_whole
    }

    pub(super) fn absorb(&mut self, piece: Piece<'_>, tenant_header: Option<&str>) {
        match piece {
            Piece::Data(data) => self.body.extend_from_slice(data),
            Piece::End(trailers) => {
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

    /// The head for an HTTP/2 worker. `None` if the target has characters that a URI cannot.
    pub(super) fn to_http2(&self, scheme: &str) -> Option<http::Request<()>> {
        let mut lines =
            self.head.split(|&b| b == b'\n').filter_map(|line| line.strip_suffix(b"\r"));
        let mut start = lines.next()?.split(|&b| b == b' ');
        let mut request = http::Request::builder().method(start.next()?);
        let mut uri = Uri::builder().scheme(scheme).path_and_query(start.next()?);
        for line in lines {
            let (name, value) = line.split_at(memchr::memchr(b':', line)?);
            let value = value.get(1..)?.trim_ascii();
            match HeaderName::from_bytes(name).ok()? {
                header::HOST => {
                    uri = uri.authority(if value.is_empty() { b"localhost" } else { value })
                }
                header::CONNECTION => {}
                name => request = request.header(name, value),
            }
        }
        if let Framing::Sized(length) = self.framing {
            request = request.header(header::CONTENT_LENGTH, length);
        }
        request.uri(uri.build().ok()?).version(http::Version::HTTP_2).body(()).ok()
    }
}
