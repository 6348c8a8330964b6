//! `[[rules]]` and `[[tenants.NAME.rules]]`.

use std::collections::BTreeMap;
use std::sync::Arc;

use iris_policy::{Conditions, Rule, RuleAction};
use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Problem;
use super::diagnostic::Checker;
use super::layers::plain_name;
use super::spanned::Spanned;
use super::units::BodySize;
use super::values::Network;

/// Matching is linear in the input and in the compiled expression, so this bounds its cost.
const MAX_REGEX_SIZE: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ActionSyntax {
    #[default]
    Block,
    Log,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleSyntax {
    /// Its name in logs and metrics.
    name: Spanned<String>,
    /// "block" answers 403. "log" only records the match.
    #[serde(default)]
    action: ActionSyntax,
    /// Any of these methods.
    #[serde(default)]
    methods: Vec<Spanned<String>>,
    /// A regular expression for the decoded path, without its query.
    path: Option<Spanned<String>>,
    /// Header names and regular expressions. Each must match some value.
    #[serde(default)]
    headers: BTreeMap<Spanned<String>, Spanned<String>>,
    /// Networks that the client is in.
    #[serde(default)]
    clients: Vec<Network>,
    /// The body is larger than this.
    #[serde(default, with = "BodySize")]
    body_over: Option<usize>,
}

pub(super) fn check(rules: &[RuleSyntax], checker: &mut Checker<'_>) -> Vec<Arc<Rule>> {
    rules.iter().map(|rule| Arc::new(rule.check(checker))).collect()
}

impl RuleSyntax {
    fn check(&self, checker: &mut Checker<'_>) -> Rule {
        let at = self.name.span();
        let name = self.name.get_ref();
        checker.accept(at.clone(), plain_name("a rule's name", name));
        for token in self.methods.iter().chain(self.headers.keys()) {
            if http::HeaderName::try_from(token.get_ref()).is_err() {
                let cause = format!("{:?} cannot be a method or a header's name", token.get_ref());
                checker.error(
                    token.span(),
                    cause,
                    "write one word, such as \"POST\" or \"user-agent\"",
                );
            }
        }
        let mut compile =
            |text: &Spanned<String>| checker.accept(text.span(), regex(text.get_ref()));
        let conditions = Conditions {
            methods: self.methods.iter().map(|method| method.get_ref().clone()).collect(),
            path: self.path.as_ref().and_then(&mut compile),
            headers: (self.headers.iter())
                .filter_map(|(name, value)| Some((name.get_ref().clone(), compile(value)?)))
                .collect(),
            clients: Network::set_of(&self.clients),
        };
        let action = match self.action {
            ActionSyntax::Block => RuleAction::Block,
            ActionSyntax::Log => RuleAction::Log,
        };
        let rule = Rule {
            name: name.as_str().into(),
            action,
            conditions,
            body_over: self.body_over.map(|size| size as u64),
        };
        if rule.concerns_only_clients()
            && self.clients.is_empty()
            && self.path.is_none()
            && self.headers.is_empty()
        {
            let help = "set methods, path, headers, clients or body_over; path = \"\" matches all";
            checker.error(at, format!("rule {name:?} has no condition"), help);
        }
        rule
    }
}

/// Over bytes, so that no invalid UTF-8 in a path can slip past a dot.
fn regex(text: &str) -> Result<Regex, Problem> {
    let mut builder = RegexBuilder::new(text);
    builder.unicode(false).dot_matches_new_line(true).size_limit(MAX_REGEX_SIZE);
    builder.dfa_size_limit(MAX_REGEX_SIZE).build().map_err(|error| {
        let why = error.to_string();
        let why = why.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Problem::new(
            format!("{text:?} is not a usable regular expression: {why}"),
            "keep it small, without look-around or back-references, and write it in 'single quotes'",
        )
    })
}
