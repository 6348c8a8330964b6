//! An embedding program's own way to tell whose a request is.

use std::fmt;
use std::net::SocketAddr;

use iris_wire::http::RequestHead;

pub type Identifier = Box<dyn Fn(&Incoming<'_>) -> Identity + Send + Sync>;

/// An HTTP request, or a connection to an L4 listener, whose tenant is not known yet.
pub struct Incoming<'a> {
    pub(crate) client: SocketAddr,
    pub(crate) is_trusted: bool,
    pub(crate) host: Option<&'a str>,
    pub(crate) request: Option<&'a RequestHead>,
}

impl<'a> Incoming<'a> {
    /// The peer's address, or the source that its PROXY header names.
    pub fn client(&self) -> SocketAddr {
        self.client
    }

    /// Whether [`client`](Self::client) is one of the listener's `trusted_proxies`.
    pub fn is_trusted(&self) -> bool {
        self.is_trusted
    }

    /// The request's host, or else the name from SNI or the PROXY header. It is in lower case, without
    /// a port or a final dot.
    pub fn host(&self) -> Option<&'a str> {
        self.host
    }

    /// The request's method. `None` for an L4 connection.
    pub fn method(&self) -> Option<&'a str> {
        self.request.map(RequestHead::method)
    }

    /// The request's path and query as the client sent them: neither decoded nor normalised.
    /// `None` for an L4 connection.
    pub fn target(&self) -> Option<&'a str> {
        self.request.map(RequestHead::target)
    }

    /// The value of a header that occurs exactly once and is UTF-8. A repeated one gives `None`,
    /// since the worker might believe another of its values. `X_User` counts as a repeat of `X-User`.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        let value = self.header_values(name).next()?;
        let is_repeated = self.request?.values_as_worker_reads(name).nth(1).is_some();
        str::from_utf8(value).ok().filter(|_| !is_repeated)
    }

    /// Every value of a header, in order. HTTP/2 clients send each cookie as a value of its own.
    pub fn header_values(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.request.into_iter().flat_map(move |request| request.values(name))
    }
}

/// Headers and the target may hold credentials.
impl fmt::Debug for Incoming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Incoming");
        fields.field("client", &self.client).field("host", &self.host).finish_non_exhaustive()
    }
}

/// Whose an [`Incoming`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Identity {
    /// This tenant's. The name is taken in lower case, and a listed tenant gets its own settings.
    /// A name that no tenant can have is answered with 400.
    Tenant(String),
    /// The config's `[tenancy]` decides.
    ByConfig,
    /// Nobody's: a request gets 403, and an L4 connection is closed.
    Denied,
}
