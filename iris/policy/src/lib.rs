//! What the operator has decided about requests, as values that are matched without I/O.
//!
//! This crate is an implementation detail of `iris-ingress` and promises no stable API.

mod client;
mod conditions;
mod filter;
mod path;
mod response;
mod route;
mod rule;

pub use client::{Networks, client_address};
pub use conditions::{Conditions, RequestView};
pub use filter::RequestFilter;
pub use response::{LocalResponse, redirect_to_https};
pub use route::{Action, Route, RouteTable};
pub use rule::{Rule, RuleAction, RuleMatch};
