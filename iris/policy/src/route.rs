//! Routes, which say what becomes of a request.

use crate::RequestFilter;

#[derive(Debug)]
pub struct Route {
    /// They run in this order, before the action.
    pub request_filters: Vec<RequestFilter>,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// To the pool at this position in the config.
    Proxy(usize),
    /// To the same URL over HTTPS, at this port.
    RedirectToHttps(u16),
}

/// Listeners and pools are named by their positions in the config.
#[derive(Debug, Default)]
pub struct RouteTable {
    /// For each listener, the route that takes all its requests, if it has one.
    listeners: Vec<Option<Route>>,
    /// For each pool, the route that leads to it.
    pools: Vec<Route>,
}

impl RouteTable {
    /// `redirects` has, for each listener, the HTTPS port that it redirects to.
    pub fn new(redirects: impl Iterator<Item = Option<u16>>, pools: usize) -> Self {
        let redirect =
            |port| Route { request_filters: Vec::new(), action: Action::RedirectToHttps(port) };
        let proxy = |pool| Route {
            request_filters: vec![RequestFilter::MaxForwards],
            action: Action::Proxy(pool),
        };
        Self {
            listeners: redirects.map(|port| port.map(redirect)).collect(),
            pools: (0..pools).map(proxy).collect(),
        }
    }

    /// `pool` is the tenant's own, or else the listener's.
    #[inline]
    pub fn find(&self, listener: usize, pool: usize) -> &Route {
        self.listeners[listener].as_ref().unwrap_or_else(|| &self.pools[pool])
    }
}
