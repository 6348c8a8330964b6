//! A client's connection, from the first byte until its protocol takes over.

use std::cell::Cell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use iris_core::Host;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::accept::Site;
use super::reason::Reason;
use super::record::Record;
use super::roster::Ticket;
use super::{Local, http, l4, rules};
use crate::config::{self, Identity, Protocol};
use crate::fleet::{Fleet, Seat, Tenant};
use crate::net::{Channel, Stream, Timer};
use crate::tls::Certificate;
use crate::wire::{hello, proxy_protocol};

/// A fatal `unrecognized_name` alert (RFC 6066 section 3) in a plaintext record.
const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];

const NOT_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\n\
    Proxy-Status: iris; error=http_request_error; details=\"bad_hello\"\r\n\
    Connection: close\r\nContent-Length: 22\r\n\r\nthis port expects TLS\n";

pub(super) struct Connection {
    site: Rc<Site>,
    pub(super) ticket: Ticket,
    /// Lent to one request at a time.
    pub(super) seat: Cell<Option<Seat>>,
    /// With the PROXY protocol, the source that its header names.
    pub(super) peer: SocketAddr,
    pub(super) peer_ip: Box<str>,
    /// Known only if some pool wants it.
    destination: Option<SocketAddr>,
    pub(super) trusted: bool,
    /// From SNI, or else from the PROXY header.
    pub(super) server_name: Option<Box<Host>>,
    /// Present if the router terminated TLS.
    pub(super) certificate: Option<Certificate>,
}

/// What follows the opening.
enum Next {
    Http1,
    Http2,
    Relay(Arc<Tenant>),
}

/// An idle HTTP/1 connection costs the size of this future, so all else that it awaits is boxed.
pub(super) fn serve(
    site: Rc<Site>,
    ticket: Ticket,
    seat: Seat,
    stream: TcpStream,
    peer: SocketAddr,
) -> impl Future<Output = ()> {
    let pools = &site.local.fleet.config.pools;
    let wants_destination = pools.iter().any(|pool| pool.proxy_protocol.is_some());
    let connection = Rc::new(Connection {
        ticket,
        seat: Cell::new(Some(seat)),
        peer,
        peer_ip: peer.ip().to_string().into(),
        destination: wants_destination.then(|| stream.local_addr().ok()).flatten(),
        trusted: site.listener().trusts(peer.ip()),
        server_name: None,
        certificate: None,
        site,
    });
    async move {
        let (mut connection, mut channel) = (connection, Channel::new(Stream::Tcp(stream)));
        let listener = connection.listener();
        if listener.protocol != Protocol::Http || listener.proxy_protocol {
            match Box::pin(open_and_serve(connection, channel)).await {
                Some(http1) => (connection, channel) = http1,
                None => return,
            }
        }
        http::serve_http1(connection, channel).await;
    }
}

/// Gives the connection back if it speaks HTTP/1.
async fn open_and_serve(
    mut connection: Rc<Connection>,
    channel: Channel,
) -> Option<(Rc<Connection>, Channel)> {
    let mut record = Record::new(connection.listener().protocol.name());
    let limit = connection.fleet().config.timeouts.handshake;
    let opening = Box::pin(Rc::get_mut(&mut connection)?.open(channel, &mut record));
    match timeout(limit, opening).await.unwrap_or(Err(Some(Reason::ClientTimeout))) {
        Ok((channel, Next::Http1)) => return Some((connection, channel)),
        Ok((mut channel, Next::Http2)) => {
            Box::pin(http::serve_http2(connection, &mut channel, Timer::new(limit))).await;
        }
        Ok((channel, Next::Relay(tenant))) => l4::serve(&connection, channel, tenant, record).await,
        Err(Some(reason)) => record.report(&connection, Err(reason)),
        Err(None) => {}
    }
    None
}

/// A failed opening has no reason if the client left without a word, as health checkers do.
type Opening<T> = Result<T, Option<Reason>>;

impl Connection {
    pub(super) fn local(&self) -> &Local {
        &self.site.local
    }

    pub(super) fn fleet(&self) -> &Fleet {
        &self.site.local.fleet
    }

    pub(super) fn listener(&self) -> &config::Listener {
        self.site.listener()
    }

    /// Counts a seat against a tenant. At its limit, its own idle connections make room.
    pub(super) fn admit(
        &self,
        seat: Option<&mut Seat>,
        tenant: &Arc<Tenant>,
    ) -> Result<(), Reason> {
        let (seat, owner) = (seat.ok_or(Reason::ConnectionLimit)?, Arc::as_ptr(tenant).addr());
        self.ticket.set_owner(None);
        let is_granted =
            seat.assign(tenant, 0) || seat.assign(tenant, self.local().evict(Some(owner)));
        // A proxy's connection carries other tenants too, so it is not one tenant's to evict.
        self.ticket.set_owner((is_granted && !self.trusted).then_some(owner));
        is_granted.then_some(()).ok_or(Reason::TenantConnectionLimit)
    }

    /// The PROXY header that describes this client to a worker.
    pub(super) fn origin(&self) -> proxy_protocol::Header {
        let addresses = |destination| proxy_protocol::Addresses { source: self.peer, destination };
        let authority = self.server_name.as_deref().cloned();
        proxy_protocol::Header { addresses: self.destination.map(addresses), authority }
    }

    async fn open(
        &mut self,
        mut channel: Channel,
        record: &mut Record,
    ) -> Opening<(Channel, Next)> {
        if self.listener().proxy_protocol {
            self.read_proxy_header(&mut channel).await?;
        }
        let protocol = self.listener().protocol;
        match protocol {
            Protocol::Http => return Ok((channel, Next::Http1)),
            Protocol::Tcp => {}
            _ => self.read_hello(&mut channel).await?,
        }

        let (directory, name) = (&self.fleet().config.directory, self.server_name.as_deref());
        let identity = match (protocol, name) {
            (Protocol::Tcp, None) => Some(directory.by_address(self.peer.ip())),
            // The tenant will be known with the first request.
            (Protocol::Https, None) => None,
            _ => directory.by_host(name, self.peer.ip()),
        };
        record.tenant = identity.as_ref().map(|who| self.fleet().tenant(who, self.listener().pool));
        if let Some(identity) = identity.as_ref().filter(|_| protocol != Protocol::Https) {
            rules::screen_connection(self, identity, record)?;
        }
        if let Some(tenant) = &record.tenant {
            let mut seat = self.seat.take();
            self.admit(seat.as_mut(), tenant)?;
            self.seat.set(seat);
        }

        let next = match (protocol, record.tenant.clone()) {
            (Protocol::Https, _) => Some(Next::Http1),
            (_, tenant) => tenant.map(Next::Relay),
        };
        let certificate = self.certificate_for(identity.as_ref());
        match (next, &self.site.acceptor, certificate) {
            (Some(next), None, _) => Ok((channel, next)),
            (Some(next), Some(acceptor), Some(certificate)) => {
                let accepted = acceptor.accept(channel, &certificate).await;
                let (channel, http2) = accepted.map_err(|_| Reason::HandshakeFailed)?;
                self.certificate = Some(certificate);
                Ok((channel, if http2 { Next::Http2 } else { next }))
            }
            _ => {
                if protocol != Protocol::Tcp {
                    part_with(&mut channel, &UNRECOGNIZED_NAME).await;
                }
                Err(Some(Reason::UnknownHost))
            }
        }
    }

    fn certificate_for(&self, identity: Option<&Identity<'_>>) -> Option<Certificate> {
        let credentials = &self.fleet().credentials;
        let own =
            identity.and_then(Identity::listed).and_then(|t| credentials.tenants.get(&t.name));
        own.or(credentials.defaults[self.site.position].as_ref()).cloned()
    }

    async fn read_proxy_header(&mut self, channel: &mut Channel) -> Opening<()> {
        if !self.trusted && !self.listener().trusted_proxies.is_empty() {
            return Err(Some(Reason::BadProxyHeader));
        }
        let (header, size) = read(channel, |bytes| {
            proxy_protocol::Header::parse(bytes).map_err(|_| Reason::BadProxyHeader)
        })
        .await?;
        channel.inbox.consume(size);
        self.server_name = header.authority.map(Box::new);
        if let Some(addresses) = header.addresses {
            // An L4 proxy passes on whatever headers its client sends, so trust goes by the source.
            self.peer = addresses.source;
            self.peer_ip = self.peer.ip().to_canonical().to_string().into();
            self.trusted = self.listener().trusts(self.peer.ip());
            self.destination = Some(addresses.destination);
        }
        Ok(())
    }

    /// Leaves the hello in the inbox, for the worker or the handshake.
    async fn read_hello(&mut self, channel: &mut Channel) -> Opening<()> {
        let (mut reader, limit) = (hello::Reader::default(), self.fleet().config.limits.hello_size);
        let hello =
            read(channel, |bytes| reader.read(bytes, limit).map_err(|_| Reason::BadHello)).await;
        let looks_like_http = channel.inbox.bytes().first().is_some_and(u8::is_ascii_uppercase);
        if looks_like_http && self.listener().protocol == Protocol::Https {
            part_with(channel, NOT_TLS).await;
        }
        self.server_name = hello?.server_name.map(Box::new);
        Ok(())
    }
}

async fn read<T>(
    channel: &mut Channel,
    mut parse: impl FnMut(&[u8]) -> Result<Option<T>, Reason>,
) -> Opening<T> {
    loop {
        if let Some(value) = parse(channel.inbox.bytes())? {
            return Ok(value);
        }
        if !matches!(poll_fn(|cx| channel.poll_fill(cx)).await, Ok(1..)) {
            return Err((!channel.inbox.is_empty()).then_some(Reason::ClientLeft));
        }
    }
}

async fn part_with(channel: &mut Channel, words: &[u8]) {
    channel.outbox.tail().extend_from_slice(words);
    let _ = poll_fn(|cx| channel.poll_finish(cx)).await;
}
