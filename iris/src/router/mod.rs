//! The core's decisions for programs that carry the work themselves. It needs no async runtime.

mod alarms;
mod api;
mod builder;
mod lease;
mod policy;
mod quarantine;
mod refusal;
mod request;
mod sharder;
mod shared;
mod snapshot;
mod tenants;
mod topology;
mod worker;

use std::borrow::Cow;

pub use api::{Router, TenantState};
pub use builder::RouterBuilder;
pub use lease::{Lease, Outcome};
pub use policy::TenantPolicy;
pub use quarantine::Quarantine;
pub use refusal::Refusal;
pub use request::Request;
pub use sharder::Sharder;
pub use snapshot::Probe;
pub use topology::{Strategy, Topology, TopologyBuilder};
pub use worker::Worker;

use crate::Error;

/// Placement knows tenants in lower case only.
fn lower_case(tenant: &str) -> Cow<'_, str> {
    match tenant.bytes().any(|byte| byte.is_ascii_uppercase()) {
        true => tenant.to_ascii_lowercase().into(),
        false => tenant.into(),
    }
}

fn reject_zero(setting: &str, is_zero: bool) -> Result<(), Error> {
    match is_zero {
        true => Err(Error::new(format!("{setting} is zero"), "give it a value above zero")),
        false => Ok(()),
    }
}
