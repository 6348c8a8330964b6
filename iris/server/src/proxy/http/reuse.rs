//! Who may reuse a connection to a worker.
//!
//! A worker that misframes a message leaves bytes on its connection, and the next request there gets
//! them. The router cannot see that coming, so it keeps each connection to those whom it may hurt.

use std::cell::Cell;

use iris_config::{ConnectionReuse, WorkerProtocol};

use super::idle::IdleLinks;
use super::link::Link;
use super::outbound::Outbound;
use crate::proxy::call::Call;
use crate::state::{Pool, Tenant};

/// In the place of a tenant or a client, which never have this number.
const ANYONE: u64 = 0;

/// Whose an idle link is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Owner {
    tenant: u64,
    pub(super) client: u64,
    settings: u64,
}

/// What a client's connection knows of the links that are its alone.
#[derive(Default)]
pub(in crate::proxy) struct PrivateLinks {
    /// Its number among the clients of its thread, once it has had a link of its own.
    client: Cell<u64>,
    /// The serial of the endpoint that its latest link leads to.
    latest: Cell<u64>,
    /// The number of the worker at which it last logged in.
    session: Cell<Option<u32>>,
}

impl PrivateLinks {
    /// For when the client has gone. Links to other workers than the latest are left to expire.
    pub(in crate::proxy) fn close(&self, idle: &IdleLinks) {
        if self.client.get() != ANYONE {
            idle.close_private(self.latest.get(), self.client.get());
        }
    }
}

/// One request's view of the idle links of one pool.
pub(in crate::proxy) struct Reuse<'a> {
    call: &'a Call,
    pool: &'a Pool,
    shared: Owner,
}

impl<'a> Reuse<'a> {
    pub(in crate::proxy) fn new(call: &'a Call, pool: &'a Pool, tenant: &Tenant) -> Self {
        let tenant = match pool.config.connection_reuse {
            ConnectionReuse::Tenant => tenant.usage.serial,
            ConnectionReuse::Any => ANYONE,
        };
        Self {
            call,
            pool,
            shared: Owner { tenant, client: ANYONE, settings: pool.settings_serial },
        }
    }

    pub(in crate::proxy) fn has_link(&self, worker: usize) -> bool {
        self.idle().has(&self.pool.endpoints[worker], self.shared) || self.has_private_link(worker)
    }

    /// The worker at which the client is still logged in.
    pub(in crate::proxy) fn session(&self) -> Option<usize> {
        let worker = self.call.private_links.session.get()? as usize;
        self.has_private_link(worker).then_some(worker)
    }

    /// The client's own link comes first, since it may hold a login.
    pub(super) fn take(&self, worker: usize, carefully: bool) -> Option<Link> {
        let take = |owner| self.idle().take(&self.pool.endpoints[worker], owner, carefully);
        self.private().and_then(take).or_else(|| take(self.shared))
    }

    /// Pools or closes a link that has carried `request` and the whole of its response.
    pub(super) fn release(
        &self,
        worker: usize,
        mut link: Link,
        request: &Outbound,
        was_reused: bool,
    ) {
        let config = &self.pool.config;
        // HTTP/2 frames a body itself, so one that is left unread cannot pass for a request.
        let may_leave_body = !request.framing.is_empty()
            && config.protocol == WorkerProtocol::Http1
            && config.connection_reuse == ConnectionReuse::Tenant;
        // A proxy's connection carries many users, and an unread body would reach the next of them.
        let has_no_owner = may_leave_body && self.call.trusted.get() && !request.logs_in_connection;
        // A PROXY header describes one client for the life of the connection.
        let is_pooled = config.proxy_protocol.is_none() && !config.timeouts.idle.is_zero();
        let is_wanted = || {
            let rng = &mut self.call.local().rng.borrow_mut();
            request.logs_in_connection || self.idle().is_worth_keeping(was_reused, rng)
        };
        if !is_pooled || has_no_owner || !is_wanted() || !link.reset() {
            return link.close(&self.pool.endpoints[worker]);
        }

        if may_leave_body || request.logs_in_connection {
            link.make_private();
        }
        let owner = if link.is_private() { self.claim(worker, request) } else { self.shared };
        self.idle().put(self.call.server(), self.pool, worker, owner, link);
    }

    fn claim(&self, worker: usize, request: &Outbound) -> Owner {
        let links = &self.call.private_links;
        if links.client.get() == ANYONE {
            links.client.set(self.call.local().next_client_number());
        }
        links.latest.set(self.pool.endpoints[worker].serial);
        if request.logs_in_connection {
            links.session.set(Some(worker as u32));
        }
        Owner { client: links.client.get(), ..self.shared }
    }

    fn has_private_link(&self, worker: usize) -> bool {
        let own = self.private().zip(self.pool.endpoints.get(worker));
        own.is_some_and(|(owner, endpoint)| self.idle().has(endpoint, owner))
    }

    fn private(&self) -> Option<Owner> {
        let client = self.call.private_links.client.get();
        (client != ANYONE).then_some(Owner { client, ..self.shared })
    }

    fn idle(&self) -> &'a IdleLinks {
        &self.call.local().idle_links
    }
}
