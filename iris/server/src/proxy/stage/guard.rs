//! The operator's rules, on the head as the client sent it. Nothing of the tenant's is spent yet.

use std::sync::Arc;

use iris_policy::{RequestView, Rule, RuleAction, RuleMatch};
use iris_wire::http::RequestHead;

use crate::proxy::context::{Context, RequestTenant};
use crate::proxy::reason::Reason;
use crate::proxy::rules::{BodyInspector, apply};
use crate::proxy::tracker::Owner;

/// Returns what is left to check on the body.
pub fn guard(
    ctx: &Context<'_>,
    tenant: &RequestTenant,
    head: &RequestHead,
) -> Result<BodyInspector, Reason> {
    let trusted_proxies = &ctx.listener_config().trusted_proxies;
    let request = RequestView::new(head, ctx.connection.peer.ip(), trusted_proxies);
    let mut inspector = BodyInspector::default();
    for rule in rules(ctx, tenant) {
        match rule.matches(&request) {
            RuleMatch::Yes => apply(ctx, rule).inspect_err(|_| release_connection(ctx))?,
            RuleMatch::DependsOnBody => inspector.watch_size(rule.clone()),
            RuleMatch::No => {}
        }
    }
    Ok(inspector)
}

/// For L4, where only the client's address is known.
pub fn guard_connection(ctx: &Context<'_>, tenant: &RequestTenant) -> Result<(), Reason> {
    let client = ctx.connection.peer.ip();
    let mut matching = rules(ctx, tenant).filter(|rule| rule.matches_connection(client));
    matching.try_for_each(|rule| apply(ctx, rule))
}

/// Whether every request that this connection sends to the tenant will be blocked.
pub fn is_client_blocked(ctx: &Context<'_>, tenant: &RequestTenant) -> bool {
    let client = ctx.connection.peer.ip();
    let blocks =
        |rule: &Arc<Rule>| rule.action == RuleAction::Block && rule.matches_connection(client);
    !ctx.is_trusted() && rules(ctx, tenant).any(blocks)
}

fn rules<'a>(
    ctx: &'a Context<'_>,
    tenant: &'a RequestTenant,
) -> impl Iterator<Item = &'a Arc<Rule>> {
    let own = tenant.config.iter().flat_map(|loaded| &loaded.listed.rules);
    ctx.config().rules.iter().chain(own)
}

/// The handshake or an earlier request may have counted the connection against the tenant.
#[cold]
fn release_connection(ctx: &Context<'_>) {
    let connection = ctx.connection;
    if let Some(mut permit) = connection.permit.take() {
        permit.unassign();
        connection.permit.set(Some(permit));
    }
    connection.handle.set_owner(if ctx.is_trusted() { Owner::Nobody } else { Owner::Blocked });
}
