//! Asking an embedding program's closure for the tenant.

use std::panic::{AssertUnwindSafe, catch_unwind};

use iris_core::Host;

use super::call::{Call, Halt, Who};
use super::reason::Reason;
use crate::config::{UNLISTED, is_tenant_name};
use crate::fleet::{Answer, Identifier, Identity, Incoming};
use crate::wire::http::{Error, Request};

/// `None` if it is left to the config.
#[inline(never)]
pub(super) fn ask(
    identifier: &Identifier,
    call: &Call,
    request: Option<&Request<'_>>,
    host: Option<&Host>,
    fetched: &[Answer],
) -> Result<Option<Who<'static>>, Halt> {
    let (client, is_trusted) = (call.peer, call.trusted.get());
    let incoming = Incoming { client, is_trusted, host: host.map(Host::as_str), request };
    match catch_unwind(AssertUnwindSafe(|| identifier(&incoming))) {
        Ok(Identity::Tenant(name)) => match call.directory(fetched).by_header(name.as_bytes())? {
            None => Err(Reason::BadRequest(Error::Malformed("invalid tenant name")).into()),
            who => Ok(who),
        },
        Ok(Identity::ByConfig) => Ok(None),
        Ok(Identity::Denied) => Err(Reason::Blocked.into()),
        Err(_) => Err(Reason::IdentifyFailed.into()),
    }
}

/// A stranger picks a host, so it must not stand for a tenant that the closure names. The config
/// sees to that only if it has named tenants of its own.
pub(super) fn set_apart<'a>(call: &Call, who: Who<'a>) -> Who<'a> {
    let looks_named = |name: &str| is_tenant_name(name) && !name.contains(['.', ':']);
    match who {
        Who::Unlisted(name)
            if looks_named(&name) && !call.plan().config.tenancy.has_named_tenants() =>
        {
            Who::Unlisted(format!("{UNLISTED}{name}").into())
        }
        who => who,
    }
}
