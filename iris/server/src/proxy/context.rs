//! One request or relayed connection: the snapshot that it keeps to its end, and what became of it.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use iris_config::{Config, Listener};
use iris_core::{Client, Host, Pattern, PoolTenant, RequestLabel, Tenant, TenantLimits};
use iris_policy::client_address;
use iris_wire::grpc;
use iris_wire::http::RequestHead;
use tokio::time::Instant;

use super::connection::Connection;
use super::listener::ListenerSnapshot;
use super::thread_state::ThreadState;
use crate::net;
use crate::state::{ConnectionPermit, LoadedTenant, RuntimePool, ServerState, Snapshot};

pub struct Context<'a> {
    pub connection: &'a Connection,
    pub listener: Rc<ListenerSnapshot>,
    pub id: RequestId,
    pub log: RequestLog,
    /// The connection's, or a further one for an HTTP/2 stream. It is held until the response has
    /// left, and then goes back to the connection.
    pub permit: RefCell<Option<ConnectionPermit>>,
}

/// The tenant of a request, with the settings that it had when the request began.
pub struct RequestTenant {
    pub state: Arc<Tenant>,
    /// `None` if it is not listed.
    pub config: Option<Arc<LoadedTenant>>,
    /// The position of its own pool, or else of the listener's.
    pub pool: usize,
}

pub enum RequestId {
    /// In hexadecimal.
    Random([[u8; 2]; 16]),
    /// From a trusted proxy.
    Given(Box<[u8]>),
}

/// Written by the stages as they go, and read by `report` at the end.
pub struct RequestLog {
    pub started: Instant,
    pub protocol: &'static str,
    /// With the position of its pool.
    pub tenant: OnceCell<(Arc<Tenant>, usize)>,
    /// The last one tried.
    pub worker: Cell<Option<WorkerId>>,
    /// The last one that matched.
    pub rule: RefCell<Option<Arc<str>>>,
    pub attempts: Cell<usize>,
    pub status: Cell<Option<u16>>,
    pub grpc_status: Cell<Option<grpc::Status>>,
    /// It became a long-lived stream, so its duration is no latency.
    pub is_stream: Cell<bool>,
    pub bytes_in: Cell<u64>,
    pub bytes_out: Cell<u64>,
}

/// Names a worker within one snapshot.
#[derive(Clone, Copy)]
pub struct WorkerId {
    pub pool: usize,
    pub number: usize,
}

impl<'a> Context<'a> {
    pub fn new(connection: &'a Connection, protocol: &'static str) -> Self {
        let listener = connection.listener();
        connection.trusted.set(listener.config().trusts(connection.peer.ip()));
        Self {
            connection,
            listener,
            id: RequestId::random(connection.thread()),
            log: RequestLog::new(protocol),
            permit: RefCell::new(None),
        }
    }

    pub fn for_request(connection: &'a Connection, head: &RequestHead) -> Self {
        let mut ctx = Self::new(connection, head.version.name());
        if ctx.is_trusted()
            && let Some(id) = head.given_id()
        {
            ctx.id = RequestId::Given(id.into());
        }
        ctx
    }

    pub fn thread(&self) -> &'a ThreadState {
        self.connection.thread()
    }

    pub fn server(&self) -> &'a ServerState {
        self.connection.server()
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.listener.snapshot
    }

    pub fn config(&self) -> &Config {
        &self.listener.snapshot.config
    }

    pub fn listener_config(&self) -> &Listener {
        self.listener.config()
    }

    /// The request's host, or else the name from SNI or the PROXY header.
    pub fn host<'h>(&self, head: &'h RequestHead) -> Option<&'h Host>
    where
        'a: 'h,
    {
        head.host.as_ref().or(self.connection.server_name.as_deref())
    }

    /// Whether the peer is one of the listener's `trusted_proxies`.
    pub fn is_trusted(&self) -> bool {
        self.connection.trusted.get()
    }

    /// What blame knows of it. `head` is `None` for a relayed connection.
    pub fn label(&self, head: Option<&RequestHead>) -> RequestLabel {
        let pattern = head.map_or(Pattern::EMPTY, |head| Pattern::new(head.method(), head.path()));
        RequestLabel::new(pattern, self.client(head), self.id.as_bytes())
    }

    /// A trusted proxy speaks for many, and is never taken for a client.
    fn client(&self, head: Option<&RequestHead>) -> Option<Client> {
        let peer = self.connection.peer.ip();
        if !self.is_trusted() {
            return Some(peer.into());
        }
        let trusted = &self.listener_config().trusted_proxies;
        let address = client_address(head?, peer, trusted);
        (!trusted.contains(address)).then(|| address.into())
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        if let Some(permit) = self.permit.take() {
            self.connection.permit.set(Some(permit));
        }
    }
}

impl RequestTenant {
    /// Its state in a pool, under the limits that it had when the request began.
    #[inline]
    pub fn place(&self, pool: &RuntimePool) -> Arc<PoolTenant> {
        self.state.place(&pool.routing, self.limits().policy(pool.config.shard_size))
    }

    pub fn limits(&self) -> &TenantLimits {
        self.config.as_ref().map_or(&TenantLimits::DEFAULT, |loaded| &loaded.listed.limits)
    }
}

impl RequestId {
    fn random(thread: &ThreadState) -> Self {
        let digit = |value: u8| b"0123456789abcdef"[usize::from(value & 0xf)];
        let bytes = thread.rng.borrow_mut().u128(..).to_le_bytes();
        Self::Random(bytes.map(|byte| [digit(byte >> 4), digit(byte)]))
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Random(digits) => digits.as_flattened(),
            Self::Given(id) => id,
        }
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(self.as_bytes()))
    }
}

impl RequestLog {
    fn new(protocol: &'static str) -> Self {
        Self {
            started: net::now(),
            protocol,
            tenant: OnceCell::new(),
            worker: Cell::new(None),
            rule: RefCell::new(None),
            attempts: Cell::new(0),
            status: Cell::new(None),
            grpc_status: Cell::new(None),
            is_stream: Cell::new(false),
            bytes_in: Cell::new(0),
            bytes_out: Cell::new(0),
        }
    }

    pub fn tenant(&self) -> Option<&Arc<Tenant>> {
        self.tenant.get().map(|(tenant, _)| tenant)
    }

    pub fn tenant_name(&self) -> Option<&str> {
        self.tenant().map(|tenant| &**tenant.name())
    }
}
