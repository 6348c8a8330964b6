//! Rules, which block or log requests.

use std::sync::Arc;

use regex::bytes::Regex;

use crate::Networks;

/// It applies to a request that meets all of its conditions.
#[derive(Debug)]
pub struct Rule {
    pub name: Arc<str>,
    pub action: RuleAction,
    pub conditions: Conditions,
    pub body_over: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleAction {
    Block,
    Log,
}

#[derive(Debug, Default)]
pub struct Conditions {
    pub methods: Vec<String>,
    pub path: Option<Regex>,
    pub headers: Vec<(String, Regex)>,
    pub clients: Networks,
}

impl Rule {
    /// Whether it can be judged without reading HTTP.
    pub fn concerns_only_clients(&self) -> bool {
        let Conditions { methods, path, headers, clients: _ } = &self.conditions;
        methods.is_empty() && path.is_none() && headers.is_empty() && self.body_over.is_none()
    }
}
