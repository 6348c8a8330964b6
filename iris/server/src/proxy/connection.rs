//! What is known of a client's connection, across its requests.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;

use iris_config::Timeouts;
use iris_core::Host;
use iris_wire::proxy_protocol;
use tokio::net::TcpStream;

use super::listener::{ListenerHandle, ListenerSnapshot};
use super::thread_state::ThreadState;
use super::tracker::ConnectionHandle;
use super::upstream::PrivateConnections;
use crate::state::{ConnectionPermit, ServerState};
use crate::tls::Certificate;

pub struct Connection {
    listener: Rc<ListenerHandle>,
    pub handle: ConnectionHandle,
    /// Lent to one request at a time.
    pub permit: Cell<Option<ConnectionPermit>>,
    /// With the PROXY protocol, the source that its header names.
    pub peer: SocketAddr,
    pub peer_ip: Box<str>,
    pub destination: Option<SocketAddr>,
    /// Whether the peer is a trusted proxy, as of its latest request.
    pub trusted: Cell<bool>,
    /// From SNI, or else from the PROXY header.
    pub server_name: Option<Box<Host>>,
    /// Present if the router terminated TLS.
    pub certificate: Option<Certificate>,
    pub private_connections: PrivateConnections,
}

impl Connection {
    pub fn new(
        listener: Rc<ListenerHandle>,
        handle: ConnectionHandle,
        permit: ConnectionPermit,
        stream: &TcpStream,
        peer: SocketAddr,
    ) -> Self {
        let current = listener.current();
        let pools = &current.snapshot.config.pools;
        let wants_destination = pools.iter().any(|pool| pool.proxy_protocol.is_some());
        Self {
            listener,
            handle,
            permit: Cell::new(Some(permit)),
            peer,
            peer_ip: peer.ip().to_canonical().to_string().into(),
            destination: wants_destination.then(|| stream.local_addr().ok()).flatten(),
            trusted: current.config().trusts(peer.ip()).into(),
            server_name: None,
            certificate: None,
            private_connections: PrivateConnections::default(),
        }
    }

    pub fn thread(&self) -> &ThreadState {
        &self.listener.thread
    }

    pub fn server(&self) -> &ServerState {
        &self.listener.thread.server
    }

    /// Its listener under the snapshot that is in force now.
    pub fn listener(&self) -> Rc<ListenerSnapshot> {
        self.listener.current()
    }

    pub fn timeouts(&self) -> Timeouts {
        self.listener().snapshot.config.timeouts
    }

    /// Whether the router or its listener is going away.
    pub fn must_close(&self) -> bool {
        self.server().lifecycle.is_draining() || self.listener.is_retired()
    }

    /// The PROXY header that describes this client to a worker. The destination is known only if
    /// some pool wanted it when the connection began.
    pub fn origin(&self) -> proxy_protocol::Header {
        let addresses = |destination| proxy_protocol::Addresses { source: self.peer, destination };
        let authority = self.server_name.as_deref().cloned();
        proxy_protocol::Header { addresses: self.destination.map(addresses), authority }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.private_connections.close(&self.thread().connection_pool);
    }
}
