//! A request head, from any HTTP version, checked once.

use std::borrow::Cow;

use iris_core::Host;

use super::fields::{Hop, Name, decimal, same_to_cgi, tokens};
use super::{Error, Field, FieldSlots, Framing, HeadLimits, MAX_FIELDS};
use crate::Parsed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Http10,
    Http11,
    Http2,
}

impl Version {
    /// The router's entry in the `Via` field.
    pub(super) fn via(self) -> &'static str {
        match self {
            Self::Http10 => "1.0 iris",
            Self::Http11 => "1.1 iris",
            Self::Http2 => "2 iris",
        }
    }
}

#[derive(Debug)]
pub struct Request<'a> {
    pub method: &'a str,
    /// A path with its query, or `*`.
    pub target: Cow<'a, str>,
    pub version: Version,
    /// The host as the client spelled it. Only HTTP/1.0 may leave it empty.
    pub authority: &'a [u8],
    pub host: Option<Host>,
    pub framing: Framing,
    pub expects_continue: bool,
    pub accepts_trailers: bool,
    /// Its credentials log in the whole connection, as those of NTLM and Negotiate do.
    pub logs_in_connection: bool,
    /// The protocols that the client offers to switch to.
    pub upgrade: Option<&'a [u8]>,
    /// Read for `OPTIONS` and `TRACE` only.
    pub max_forwards: Option<u64>,
    pub(super) fields: &'a [Field<'a>],
    pub(super) hop: Hop<'a>,
}

impl<'a> Request<'a> {
    /// Reads an HTTP/1 head from the start of `bytes`.
    pub fn parse(
        bytes: &'a [u8],
        slots: &'a mut FieldSlots<'a>,
        limits: HeadLimits,
    ) -> Parsed<Self, Error> {
        let bytes = &bytes[..bytes.len().min(limits.size)];
        let mut head = httparse::Request::new(&mut []);
        let slots = &mut slots[..limits.fields.min(MAX_FIELDS)];
        let size = match head.parse_with_uninit_headers(bytes, slots) {
            Ok(httparse::Status::Complete(size)) => size,
            Ok(_) if bytes.len() < limits.size => return Ok(None),
            Ok(_) if head.version.is_none() => return Err(Error::TargetTooLong),
            Ok(_) => return Err(Error::HeadTooLarge),
            Err(httparse::Error::Version) if memchr::memmem::find(bytes, b" HTTP/").is_some() => {
                return Err(Error::Version);
            }
            Err(error) => return Err(error.into()),
        };
        let version = if head.version == Some(0) { Version::Http10 } else { Version::Http11 };
        let method = head.method.unwrap_or_default();
        let (authority, target) = split_target(method, head.path.unwrap_or_default());
        Ok(Some((Self::new(method, target, authority, version, head.headers)?, size)))
    }

    /// Checks an HTTP/2 head. `has_body` is whether its stream is still open.
    pub fn from_http2(
        head: &'a http::request::Parts,
        fields: &'a [Field<'a>],
        has_body: bool,
        limits: HeadLimits,
    ) -> Result<Self, Error> {
        // Browsers send each cookie as a field of its own.
        if fields.iter().filter(|field| field.name != "cookie").count() > limits.fields {
            return Err(Error::HeadTooLarge);
        }
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        let authority = head.uri.authority().map(|authority| authority.as_str());
        let method = head.method.as_str();
        let mut request = Self::new(method, target.into(), authority, Version::Http2, fields)?;
        match request.framing {
            Framing::Empty if has_body => request.framing = Framing::Chunked,
            Framing::Sized(1..) if !has_body => return Err(Error::Malformed("missing body")),
            _ => {}
        }
        Ok(request)
    }

    pub fn keeps_alive(&self) -> bool {
        self.hop.persists(self.version != Version::Http10)
    }

    pub fn is_idempotent(&self) -> bool {
        matches!(self.method, "GET" | "HEAD" | "OPTIONS" | "TRACE" | "PUT" | "DELETE")
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.fields.iter().filter(move |field| field.name.eq_ignore_ascii_case(name));
        named.map(|field| field.value)
    }

    /// Like [`Self::values`], under every spelling that a worker may take for this name.
    pub fn values_as_worker_reads(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let named =
            self.fields.iter().filter(move |field| same_to_cgi(field.name.as_bytes(), name));
        named.map(|field| field.value)
    }

    fn new(
        method: &'a str,
        target: Cow<'a, str>,
        authority: Option<&'a str>,
        version: Version,
        fields: &'a [Field<'a>],
    ) -> Result<Self, Error> {
        if method == "CONNECT" {
            return Err(Error::Unsupported("CONNECT"));
        }
        if !(target.starts_with('/') || (target == "*" && method == "OPTIONS")) {
            return Err(Error::Malformed("invalid request target"));
        }
        let mut request = Self {
            method,
            target,
            version,
            authority: b"",
            host: None,
            framing: Framing::Empty,
            expects_continue: false,
            accepts_trailers: false,
            logs_in_connection: false,
            upgrade: None,
            max_forwards: None,
            fields,
            hop: Hop::default(),
        };
        for field in fields {
            request.read(field)?;
        }
        request.settle_host(authority)?;
        request.framing =
            request.hop.framing(version == Version::Http11)?.unwrap_or(Framing::Empty);
        request.expects_continue &= version != Version::Http10;

        // After a switch to h2c, a client could send requests for any tenant past the router.
        let is_http2 = |protocol: &[u8]| matches!(protocol, [b'h' | b'H', b'2', ..]);
        let may_upgrade =
            request.hop.upgrading && version == Version::Http11 && request.framing.is_empty();
        request.upgrade = request.upgrade.filter(|list| may_upgrade && !tokens(list).any(is_http2));
        Ok(request)
    }

    fn read(&mut self, field: &Field<'a>) -> Result<(), Error> {
        let value = field.value;
        match Name::of(field.name) {
            Name::Host if self.host.is_some() => return Err(Error::Malformed("two Host headers")),
            Name::Host => self.set_host(value)?,
            Name::Expect if value.eq_ignore_ascii_case(b"100-continue") => {
                self.expects_continue = true;
            }
            Name::Expect => return Err(Error::Expectation),
            Name::Te => {
                self.accepts_trailers |= tokens(value).any(|t| t.eq_ignore_ascii_case(b"trailers"));
            }
            Name::Authorization => self.logs_in_connection |= is_connection_login(value),
            Name::Upgrade => self.upgrade = Some(value),
            Name::MaxForwards if matches!(self.method, "OPTIONS" | "TRACE") => {
                self.max_forwards = decimal(value);
            }
            name => self.hop.read(name, value)?,
        }
        Ok(())
    }

    /// The target's authority overrides `Host` in HTTP/1, and must agree with it in HTTP/2.
    fn settle_host(&mut self, authority: Option<&'a str>) -> Result<(), Error> {
        match (self.version, self.host.is_some(), authority) {
            (Version::Http11, false, _) | (Version::Http2, false, None) => {
                Err(Error::Malformed("missing Host header"))
            }
            (Version::Http2, true, Some(authority))
                if !self.authority.eq_ignore_ascii_case(authority.as_bytes()) =>
            {
                Err(Error::Malformed("Host differs from :authority"))
            }
            (_, _, Some(authority)) => self.set_host(authority.as_bytes()),
            (_, _, None) => Ok(()),
        }
    }

    fn set_host(&mut self, authority: &'a [u8]) -> Result<(), Error> {
        self.host = Some(Host::parse(authority).ok_or(Error::Malformed("invalid host"))?);
        self.authority = authority;
        Ok(())
    }
}

/// By prefix, since servers differ in what they want after the scheme, and `Nego2` exists too.
fn is_connection_login(credentials: &[u8]) -> bool {
    let has_scheme = |scheme: &str| {
        let start = credentials.trim_ascii_start().get(..scheme.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
    };
    ["NTLM", "Nego", "Kerberos", "CredSSP"].into_iter().any(has_scheme)
}

/// Splits a target in absolute form into its authority and the origin form that workers expect.
fn split_target<'a>(method: &str, target: &'a str) -> (Option<&'a str>, Cow<'a, str>) {
    let after = |scheme: &str| {
        let (start, rest) = target.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then_some(rest)
    };
    let Some(rest) = after("http://").or_else(|| after("https://")) else {
        return (None, target.into());
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let path = match path {
        "" if method == "OPTIONS" => "*".into(),
        _ if path.starts_with('/') => path.into(),
        _ => format!("/{path}").into(),
    };
    (Some(authority), path)
}
