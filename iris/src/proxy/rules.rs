//! Applying the operator's rules to a request or connection.

use std::cell::LazyCell;
use std::net::IpAddr;
use std::sync::Arc;

use percent_encoding::percent_decode;

use super::call::{Call, Who};
use super::reason::Reason;
use super::record::Record;
use crate::config::{Action, Rule};
use crate::telemetry::Throttle;
use crate::wire::http::{Framing, Request};

/// Rules that match a request if its body, of a length not yet known, turns out large enough.
#[derive(Default)]
pub(super) struct SizeWatch(Vec<Arc<Rule>>);

impl SizeWatch {
    /// Counts more of the body, before it is passed on.
    pub(super) fn count(
        &self,
        size: usize,
        call: &Call,
        record: &mut Record,
    ) -> Result<(), Reason> {
        let passed = record.bytes_in..record.bytes_in + size as u64;
        record.bytes_in = passed.end;
        let exceeded = self
            .0
            .iter()
            .filter(|rule| rule.body_over.is_some_and(|limit| passed.contains(&limit)));
        exceeded.into_iter().try_for_each(|rule| apply(rule, call, record))
    }
}

pub(super) fn screen_request(
    call: &Call,
    identity: &Who<'_>,
    request: &Request<'_>,
    record: &mut Record,
) -> Result<SizeWatch, Reason> {
    let paths = LazyCell::new(|| paths(&request.target));
    let client = LazyCell::new(|| client(call, request));
    let mut watch = SizeWatch::default();
    for rule in rules(call, identity) {
        let has_header =
            |(name, regex): &(String, regex::bytes::Regex)| match name.eq_ignore_ascii_case("host")
            {
                true => regex
                    .is_match(request.host.as_ref().map_or("", |host| host.as_str()).as_bytes()),
                false => request.values_as_worker_reads(name).any(|value| regex.is_match(value)),
            };
        let matches = (rule.methods.is_empty()
            || rule.methods.iter().any(|m| m.eq_ignore_ascii_case(request.method)))
            && (rule.clients.is_empty()
                || rule.clients.iter().any(|network| network.contains(*client)))
            && rule.path.as_ref().is_none_or(|regex| paths.iter().any(|path| regex.is_match(path)))
            && rule.headers.iter().all(has_header);
        match (rule.body_over, request.framing) {
            _ if !matches => {}
            (None, _) => apply(rule, call, record)?,
            (Some(limit), Framing::Sized(size)) if size > limit => apply(rule, call, record)?,
            (Some(_), Framing::Chunked) => watch.0.push(rule.clone()),
            _ => {}
        }
    }
    Ok(watch)
}

/// For L4, where only the client's address is known.
pub(super) fn screen_connection(
    call: &Call,
    identity: &Who<'_>,
    record: &mut Record,
) -> Result<(), Reason> {
    let is_client =
        |rule: &&Arc<Rule>| rule.clients.iter().any(|network| network.contains(call.peer.ip()));
    let matching =
        rules(call, identity).filter(|rule| rule.concerns_only_clients()).filter(is_client);
    matching.into_iter().try_for_each(|rule| apply(rule, call, record))
}

fn rules<'a>(
    call: &'a Call,
    identity: &'a Who<'_>,
) -> impl Iterator<Item = &'a Arc<Rule>> + use<'a> {
    call.plan()
        .config
        .rules
        .iter()
        .chain(identity.listed().into_iter().flat_map(|tenant| &tenant.rules))
}

fn apply(rule: &Rule, call: &Call, record: &mut Record) -> Result<(), Reason> {
    static MATCHED: Throttle = Throttle::new();
    let action = if rule.action == Action::Block { "block" } else { "log" };
    call.fleet().metrics.count_rule_match(&rule.name, action);
    record.rule = Some(rule.name.clone());
    if rule.action == Action::Block {
        return Err(Reason::Blocked);
    }
    if MATCHED.allows() {
        let tenant = record.tenant.as_ref().map(|tenant| &**tenant.name());
        tracing::info!(rule = &*rule.name, tenant, client = &*call.peer_ip, "a rule matched");
    }
    Ok(())
}

/// The path after percent-decoding, in each way that workers read it: as it stands, with dot segments
/// resolved before decoding (RFC 3986), and with them and `//` resolved after. A rule matches any.
fn paths(target: &str) -> [Vec<u8>; 3] {
    let decode = |path: &[u8]| percent_decode(path).collect::<Vec<_>>();
    let raw = target.split(['?', '#']).next().unwrap_or_default().as_bytes();
    [decode(raw), decode(&resolve(raw, false)), resolve(&decode(raw), true)]
}

fn resolve(path: &[u8], merges_slashes: bool) -> Vec<u8> {
    let (mut kept, mut ends_in_folder) = (vec![&b""[..]], false);
    for segment in path.split(|&byte| byte == b'/').skip(1) {
        let dots = percent_decode(segment);
        let (is_here, is_up) = (dots.clone().eq(*b"."), dots.eq(*b".."));
        ends_in_folder = is_here || is_up || (merges_slashes && segment.is_empty());
        if is_up && kept.len() > 1 {
            kept.pop();
        } else if !ends_in_folder {
            kept.push(segment);
        }
    }
    kept.extend(ends_in_folder.then_some(&b""[..]));
    kept.join(&b'/')
}

/// Behind trusted proxies, the nearest address in `X-Forwarded-For` that is not one of them.
fn client(call: &Call, request: &Request<'_>) -> IpAddr {
    let hops: Vec<_> =
        request.values("x-forwarded-for").flat_map(|list| list.split(|&b| b == b',')).collect();
    let mut hops = hops.into_iter().rev().map_while(|hop| {
        let text = str::from_utf8(hop).ok()?.trim();
        text.parse()
            .or_else(|_| text.parse::<std::net::SocketAddr>().map(|address| address.ip()))
            .ok()
    });
    let mut client = call.peer.ip();
    while call.listener().trusts(client)
        && let Some(earlier) = hops.next()
    {
        client = earlier;
    }
    client
}
