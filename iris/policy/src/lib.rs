//! What the operator has decided about requests, as values that are matched without I/O.
//!
//! This crate is an implementation detail of `iris-ingress` and promises no stable API.

mod client;
mod path;
mod rule;

pub use client::{Networks, client_address};
pub use path::Paths;
pub use rule::{Conditions, Rule, RuleAction};
