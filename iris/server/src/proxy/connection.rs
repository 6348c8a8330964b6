//! A client's connection.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;

use iris_config::{Protocol, Timeouts};
use iris_core::Host;
use iris_wire::proxy_protocol;
use tokio::net::TcpStream;

use super::reason::Reason;
use super::roster::Ticket;
use super::site::{Post, Site};
use super::{Local, http, opening};
use crate::net::{BufferedStream, Stream, boxed};
use crate::state::{ConnectionPermit, ServerState, Tenant};
use crate::tls::Certificate;

pub(super) struct Connection {
    post: Rc<Post>,
    pub(super) ticket: Ticket,
    /// Lent to one request at a time.
    pub(super) permit: Cell<Option<ConnectionPermit>>,
    /// With the PROXY protocol, the source that its header names.
    pub(super) peer: SocketAddr,
    pub(super) peer_ip: Box<str>,
    pub(super) destination: Option<SocketAddr>,
    /// As of its latest request.
    pub(super) trusted: Cell<bool>,
    /// From SNI, or else from the PROXY header.
    pub(super) server_name: Option<Box<Host>>,
    /// Present if the router terminated TLS.
    pub(super) certificate: Option<Certificate>,
    pub(super) private_links: http::PrivateLinks,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.private_links.close(&self.local().idle_links);
    }
}

/// An idle HTTP/1 connection costs the size of this future, so all else that it awaits is boxed.
pub(super) fn serve(
    post: Rc<Post>,
    ticket: Ticket,
    permit: ConnectionPermit,
    stream: TcpStream,
    peer: SocketAddr,
) -> impl Future<Output = ()> {
    let site = post.site();
    let (listener, pools) = (site.listener(), &site.snapshot.config.pools);
    let wants_destination = pools.iter().any(|pool| pool.proxy_protocol.is_some());
    let has_opening = listener.protocol != Protocol::Http || listener.proxy_protocol;
    let connection = Rc::new(Connection {
        ticket,
        permit: Cell::new(Some(permit)),
        peer,
        peer_ip: peer.ip().to_canonical().to_string().into(),
        destination: wants_destination.then(|| stream.local_addr().ok()).flatten(),
        trusted: listener.trusts(peer.ip()).into(),
        server_name: None,
        certificate: None,
        private_links: http::PrivateLinks::default(),
        post,
    });
    async move {
        let (mut connection, mut channel) = (connection, BufferedStream::new(Stream::Tcp(stream)));
        if has_opening {
            match boxed(|| opening::serve(connection, channel)).await {
                Some(http1) => (connection, channel) = http1,
                None => return,
            }
        }
        http::serve_http1(connection, channel).await;
    }
}

impl Connection {
    pub(super) fn local(&self) -> &Local {
        &self.post.local
    }

    pub(super) fn server(&self) -> &ServerState {
        &self.post.local.server
    }

    pub(super) fn site(&self) -> Rc<Site> {
        self.post.site()
    }

    pub(super) fn timeouts(&self) -> Timeouts {
        self.site().snapshot.config.timeouts
    }

    /// Whether the router or its listener is going away.
    pub(super) fn must_close(&self) -> bool {
        self.server().is_draining() || self.post.is_retired()
    }

    /// Counts a seat against a tenant. At its limit, its own idle connections make room.
    pub(super) fn admit(
        &self,
        permit: Option<&mut ConnectionPermit>,
        tenant: &Tenant,
    ) -> Result<(), Reason> {
        let (permit, owner) =
            (permit.ok_or(Reason::ConnectionLimit)?, std::sync::Arc::as_ptr(&tenant.usage).addr());
        self.ticket.set_owner(None);
        let is_granted =
            permit.assign(tenant, 0) || permit.assign(tenant, self.local().evict(Some(owner)));
        // A proxy's connection carries other tenants too, so it is not one tenant's to evict.
        self.ticket.set_owner((is_granted && !self.trusted.get()).then_some(owner));
        is_granted.then_some(()).ok_or(Reason::TenantConnectionLimit)
    }

    /// The PROXY header that describes this client to a worker. The destination is known only if
    /// some pool wanted it when the connection began.
    pub(super) fn origin(&self) -> proxy_protocol::Header {
        let addresses = |destination| proxy_protocol::Addresses { source: self.peer, destination };
        let authority = self.server_name.as_deref().cloned();
        proxy_protocol::Header { addresses: self.destination.map(addresses), authority }
    }
}
