//! Conditions on a request's head.

use std::cell::OnceCell;
use std::net::IpAddr;

use iris_wire::http::RequestHead;
use regex::bytes::Regex;

use crate::client::{Networks, client_address};
use crate::path::Paths;

/// All that are given must hold.
#[derive(Debug, Default)]
pub struct Conditions {
    pub methods: Vec<String>,
    pub path: Option<Regex>,
    pub headers: Vec<(String, Regex)>,
    pub clients: Networks,
}

/// A request as conditions see it. Its client and its paths are worked out once, if at all.
pub struct RequestView<'a> {
    pub head: &'a RequestHead,
    peer: IpAddr,
    trusted_proxies: &'a Networks,
    client: OnceCell<IpAddr>,
    paths: OnceCell<Paths>,
}

impl Conditions {
    pub fn hold(&self, request: &RequestView<'_>) -> bool {
        let is_method = |method: &String| method.eq_ignore_ascii_case(request.head.method());
        (self.methods.is_empty() || self.methods.iter().any(is_method))
            && (self.clients.is_empty() || self.clients.contains(request.client()))
            && self.path.as_ref().is_none_or(|regex| request.paths().any_matches(regex))
            && self.headers.iter().all(|(name, regex)| request.has_header(name, regex))
    }
}

impl<'a> RequestView<'a> {
    pub fn new(head: &'a RequestHead, peer: IpAddr, trusted_proxies: &'a Networks) -> Self {
        Self { head, peer, trusted_proxies, client: OnceCell::new(), paths: OnceCell::new() }
    }

    fn client(&self) -> IpAddr {
        *self.client.get_or_init(|| client_address(self.head, self.peer, self.trusted_proxies))
    }

    fn paths(&self) -> &Paths {
        self.paths.get_or_init(|| Paths::of(self.head.target()))
    }

    fn has_header(&self, name: &str, regex: &Regex) -> bool {
        if name.eq_ignore_ascii_case("host") {
            let host = self.head.host.as_ref().map_or("", |host| host.as_str());
            return regex.is_match(host.as_bytes());
        }
        self.head.values_as_worker_reads(name).any(|value| regex.is_match(value))
    }
}
