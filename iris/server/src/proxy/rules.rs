//! Applying the operator's rules to a request or connection.

use std::cell::LazyCell;
use std::sync::Arc;

use iris_policy::{Paths, Rule, RuleAction as Action, client_address};
use iris_wire::http::{Framing, Request};

use super::call::{Call, Who};
use super::reason::Reason;
use super::record::Record;
use crate::telemetry::LogRateLimit;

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
    let paths = LazyCell::new(|| Paths::of(&request.target));
    let client =
        LazyCell::new(|| client_address(request, call.peer.ip(), &call.listener().trusted_proxies));
    let mut watch = SizeWatch::default();
    for rule in rules(call, identity) {
        let has_header =
            |(name, regex): &(String, regex::bytes::Regex)| match name.eq_ignore_ascii_case("host")
            {
                true => regex
                    .is_match(request.host.as_ref().map_or("", |host| host.as_str()).as_bytes()),
                false => request.values_as_worker_reads(name).any(|value| regex.is_match(value)),
            };
        let matches = (rule.conditions.methods.is_empty()
            || rule.conditions.methods.iter().any(|m| m.eq_ignore_ascii_case(request.method)))
            && (rule.conditions.clients.is_empty() || rule.conditions.clients.contains(*client))
            && rule.conditions.path.as_ref().is_none_or(|regex| paths.any_matches(regex))
            && rule.conditions.headers.iter().all(has_header);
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
    let is_client = |rule: &&Arc<Rule>| rule.conditions.clients.contains(call.peer.ip());
    let matching =
        rules(call, identity).filter(|rule| rule.concerns_only_clients()).filter(is_client);
    matching.into_iter().try_for_each(|rule| apply(rule, call, record))
}

fn rules<'a>(
    call: &'a Call,
    identity: &'a Who<'_>,
) -> impl Iterator<Item = &'a Arc<Rule>> + use<'a> {
    call.snapshot()
        .config
        .rules
        .iter()
        .chain(identity.listed().into_iter().flat_map(|tenant| &tenant.rules))
}

fn apply(rule: &Rule, call: &Call, record: &mut Record) -> Result<(), Reason> {
    static MATCHED: LogRateLimit = LogRateLimit::new();
    let action = if rule.action == Action::Block { "block" } else { "log" };
    call.server().metrics.count_rule_match(&rule.name, action);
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
