//! What happens when a rule matches, on a request's head or later on its body.

use std::sync::Arc;

use iris_policy::{Rule, RuleAction};
use tracing::debug;

use super::context::Context;
use super::reason::Reason;
use crate::telemetry::LogRateLimit;

/// Sees a request's body before a worker does, whether it is buffered or streamed.
#[derive(Default)]
pub struct BodyInspector {
    /// They match once the body is large enough.
    size_rules: Vec<Arc<Rule>>,
}

impl BodyInspector {
    pub fn watch_size(&mut self, rule: Arc<Rule>) {
        self.size_rules.push(rule);
    }

    /// Counts more of the body.
    pub fn inspect(&self, ctx: &Context<'_>, size: usize) -> Result<(), Reason> {
        let before = ctx.log.bytes_in.get();
        let passed = before..before + size as u64;
        ctx.log.bytes_in.set(passed.end);

        let is_exceeded = |rule: &&Arc<Rule>| rule.body_over.is_some_and(|at| passed.contains(&at));
        self.size_rules.iter().filter(is_exceeded).try_for_each(|rule| apply(ctx, rule))
    }
}

pub fn apply(ctx: &Context<'_>, rule: &Rule) -> Result<(), Reason> {
    static MATCHED: LogRateLimit = LogRateLimit::new();
    let action = rule.action.name();
    debug!(id = %ctx.id, rule = &*rule.name, action, "applying a rule");
    ctx.server().telemetry.metrics.count_rule_match(&rule.name, action);
    ctx.log.rule.replace(Some(rule.name.clone()));

    match rule.action {
        RuleAction::Block => return Err(Reason::Blocked),
        RuleAction::Log if MATCHED.allows() => {
            let tenant = ctx.log.tenant_name();
            let client = &*ctx.connection.peer_ip;
            tracing::info!(rule = &*rule.name, tenant, client, "a rule matched");
        }
        RuleAction::Log => {}
    }
    Ok(())
}
