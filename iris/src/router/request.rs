//! What the router is told of a piece of work.

use std::net::IpAddr;

use iris_core::{Pattern, RequestLabel};

/// A piece of a tenant's work, for [`Router::route_request`](crate::Router::route_request). The more it
/// says, the narrower a verdict can be: one operation or one client, in place of the whole tenant.
///
/// ```
/// let request = iris::Request::new("acme")
///     .operation("GET", "/reports/17/export")
///     .client([203, 0, 113, 9].into());
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Request<'a> {
    pub(super) tenant: &'a str,
    pub(super) label: RequestLabel,
}

impl<'a> Request<'a> {
    /// Of this tenant, with nothing else known.
    pub fn new(tenant: &'a str) -> Self {
        Self { tenant, label: RequestLabel::NONE }
    }

    /// What it asks for: an HTTP method and path, or a kind of job and its `/`-separated arguments.
    /// A query is left out, and segments that look like values, such as numbers and UUIDs, become `*`.
    pub fn operation(mut self, method: &str, path: &str) -> Self {
        self.label.pattern = Pattern::new(method, path.split('?').next().unwrap_or_default());
        self
    }

    /// Who sent it. An IPv6 address counts as its network of 64 bits.
    pub fn client(mut self, address: IpAddr) -> Self {
        self.label.client = Some(address.into());
        self
    }
}
