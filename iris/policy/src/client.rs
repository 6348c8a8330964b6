//! Who the client of a request is.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use iris_wire::http::RequestHead;

/// A set of IP networks.
#[derive(Clone, Debug, Default)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    /// An IPv4 address that is mapped into IPv6 counts as IPv4.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address.to_canonical()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<IpNet> for Networks {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        Self(networks.into_iter().collect())
    }
}

/// The peer or, behind trusted proxies, the nearest address in `X-Forwarded-For` that is not one
/// of them.
pub fn client_address(head: &RequestHead, peer: IpAddr, trusted: &Networks) -> IpAddr {
    let lists = head.values("x-forwarded-for");
    let hops: Vec<_> = lists.flat_map(|list| list.split(|&byte| byte == b',')).collect();
    let mut hops = hops.into_iter().rev().map_while(parse_hop);

    let mut client = peer;
    while trusted.contains(client)
        && let Some(earlier) = hops.next()
    {
        client = earlier;
    }
    client
}

/// Some proxies write a port too.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop).ok()?.trim();
    text.parse().or_else(|_| text.parse::<SocketAddr>().map(|address| address.ip())).ok()
}
