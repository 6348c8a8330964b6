//! The head that a worker gets: the client's end-to-end fields, and what the router vouches for.

use http::HeaderMap;

use super::fields::{Name, same_to_cgi};
use super::{Field, Request, Version, put_field};

const FORWARDED_FOR: &str = "X-Forwarded-For";
const FORWARDED_HOST: &str = "X-Forwarded-Host";
const FORWARDED_PROTO: &str = "X-Forwarded-Proto";
const REQUEST_ID: &str = "X-Request-Id";
const TENANT: &str = "X-Iris-Tenant";

/// Room for the fields that the router adds, so that a head is usually allocated once.
const ADDED_SIZE: usize = 384;

/// A longer id from a trusted proxy is replaced, since it goes into every log line.
const MAX_REQUEST_ID: usize = 200;

/// What the router knows of a request's origin.
pub struct Forwarding<'a> {
    /// The address of the client, or of the proxy in front.
    pub peer: &'a str,
    pub scheme: &'a str,
    /// Whether the peer's own claims about the origin are believed.
    pub trusted: bool,
    pub tenant: &'a str,
    pub tenant_header: Option<&'a str>,
    pub request_id: &'a [u8],
}

impl<'a> Request<'a> {
    /// The id that a proxy in front gave this request.
    pub fn given_id(&self) -> Option<&'a [u8]> {
        self.values(REQUEST_ID).next().filter(|id| (1..=MAX_REQUEST_ID).contains(&id.len()))
    }

    /// An HTTP/1.1 head without its framing field and last line, which
    /// [`Encoder::finish_head`](super::Encoder::finish_head) adds.
    pub fn forwarded_head(&self, from: &Forwarding<'_>, upgrade: bool) -> Vec<u8> {
        let fields_size: usize = self.fields.iter().map(|f| f.name.len() + f.value.len() + 4).sum();
        let mut out = Vec::with_capacity(self.target.len() + fields_size + ADDED_SIZE);
        out.extend_from_slice(self.method.as_bytes());
        out.push(b' ');
        out.extend_from_slice(self.target.as_bytes());
        out.extend_from_slice(b" HTTP/1.1\r\n");
        put_field(&mut out, "Host", self.authority);

        let mut has_crumbs = false;
        for field in self.fields {
            match Name::of(field.name) {
                Name::Host | Name::Expect => {}
                Name::Cookie if self.version == Version::Http2 => has_crumbs = true,
                Name::MaxForwards if self.max_forwards.is_some() => {}
                name if self.hop.is_end_to_end(name, field) && from.passes(field) => {
                    put_field(&mut out, field.name, field.value);
                }
                _ => {}
            }
        }
        if has_crumbs {
            put_list(&mut out, "Cookie", self.values("cookie"), b"; ");
        }
        if let Some(left) = self.max_forwards {
            let left = left.saturating_sub(1);
            put_field(&mut out, "Max-Forwards", itoa::Buffer::new().format(left).as_bytes());
        }
        match self.upgrade {
            Some(protocols) if upgrade => {
                put_field(&mut out, "Connection", b"Upgrade");
                put_field(&mut out, "Upgrade", protocols);
            }
            _ if self.accepts_trailers => out.extend(b"Connection: TE\r\nTE: trailers\r\n"),
            _ => {}
        }
        self.put_origin(&mut out, from);
        out
    }

    fn put_origin(&self, out: &mut Vec<u8>, from: &Forwarding<'_>) {
        let (mut scheme, mut host) = (from.scheme.as_bytes(), self.authority);
        if from.trusted {
            let chain = self.values(FORWARDED_FOR).chain([from.peer.as_bytes()]);
            put_list(out, FORWARDED_FOR, chain, b", ");
            scheme = self.values(FORWARDED_PROTO).last().unwrap_or(scheme);
            host = self.values(FORWARDED_HOST).last().unwrap_or(host);
        } else {
            put_field(out, FORWARDED_FOR, from.peer.as_bytes());
        }
        put_field(out, FORWARDED_PROTO, scheme);
        put_field(out, FORWARDED_HOST, host);
        put_field(out, REQUEST_ID, from.request_id);
        put_field(out, TENANT, from.tenant.as_bytes());
        put_field(out, "Via", self.version.via().as_bytes());
    }
}

impl Forwarding<'_> {
    /// Whether a field of the client's goes to the worker as it is.
    fn passes(&self, field: &Field<'_>) -> bool {
        match claim(field.name, self.tenant_header) {
            None => true,
            Some(Claim::Rewritten) => false,
            Some(Claim::Believed) => {
                // The proxy in front has vouched only for the usual spelling.
                self.trusted && field.name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
            }
        }
    }
}

/// A field that a worker may take for the router's word.
enum Claim {
    /// The router writes its own, or none.
    Rewritten,
    /// Passed on from a trusted proxy.
    Believed,
}

fn claim(name: &str, tenant_header: Option<&str>) -> Option<Claim> {
    let is = |known: &str| same_to_cgi(name.as_bytes(), known);
    // CGI turns `Proxy` into HTTP_PROXY, which redirects the worker's own outgoing requests.
    let rewritten = [FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PROTO, REQUEST_ID, TENANT, "Proxy"];
    if rewritten.into_iter().any(is) {
        return Some(Claim::Rewritten);
    }
    let family = "X-Forwarded-";
    let in_family = name.as_bytes().get(..family.len()).is_some_and(|n| same_to_cgi(n, family));
    let believed = in_family || is("Forwarded") || is("X-Real-IP") || tenant_header.is_some_and(is);
    believed.then_some(Claim::Believed)
}

fn put_list<'a>(out: &mut Vec<u8>, name: &str, items: impl Iterator<Item = &'a [u8]>, glue: &[u8]) {
    out.extend_from_slice(name.as_bytes());
    for (position, item) in items.enumerate() {
        out.extend_from_slice(if position == 0 { b": " } else { glue });
        out.extend_from_slice(item);
    }
    out.extend_from_slice(b"\r\n");
}

/// Drops the trailers that could pass for framing, routing or the router's word, should the next
/// hop merge them into the head.
pub fn forwardable_trailers(mut trailers: HeaderMap, tenant_header: Option<&str>) -> HeaderMap {
    let forbidden = |name: &str| {
        let known = Name::of(name);
        known.is_per_hop() || known == Name::Host || claim(name, tenant_header).is_some()
    };
    let names: Vec<_> = trailers.keys().filter(|name| forbidden(name.as_str())).cloned().collect();
    for name in names {
        trailers.remove(name);
    }
    trailers
}
