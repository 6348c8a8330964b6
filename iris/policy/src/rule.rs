//! Rules, which block or log requests.

use std::net::IpAddr;
use std::sync::Arc;

use iris_wire::http::Framing;

use crate::{Conditions, RequestView};

#[derive(Debug)]
pub struct Rule {
    pub name: Arc<str>,
    pub action: RuleAction,
    pub conditions: Conditions,
    /// A further condition: the body is larger than this.
    pub body_over: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleAction {
    Block,
    Log,
}

/// What a request's head shows about a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleMatch {
    Yes,
    No,
    /// It matches if the body, whose length is not known yet, turns out large enough.
    DependsOnBody,
}

impl Rule {
    pub fn matches(&self, request: &RequestView<'_>) -> RuleMatch {
        match (self.body_over, request.head.framing) {
            _ if !self.conditions.hold(request) => RuleMatch::No,
            (None, _) => RuleMatch::Yes,
            (Some(limit), Framing::Sized(size)) if size > limit => RuleMatch::Yes,
            (Some(_), Framing::Chunked) => RuleMatch::DependsOnBody,
            _ => RuleMatch::No,
        }
    }

    /// Whether it matches all that this client sends, so that HTTP need not be read.
    pub fn matches_connection(&self, client: IpAddr) -> bool {
        self.concerns_only_clients() && self.conditions.clients.contains(client)
    }

    pub fn concerns_only_clients(&self) -> bool {
        let Conditions { methods, path, headers, clients: _ } = &self.conditions;
        methods.is_empty() && path.is_none() && headers.is_empty() && self.body_over.is_none()
    }
}

impl RuleAction {
    /// As in the config and in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Log => "log",
        }
    }
}
