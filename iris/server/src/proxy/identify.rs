//! Whose a request or a connection is.

use std::panic::{AssertUnwindSafe, catch_unwind};

use iris_config::{Protocol, UNLISTED, is_tenant_name};
use iris_core::Host;
use iris_wire::http::{Error, Request};

use super::call::{Call, Halt, Who};
use super::reason::Reason;
use crate::state::{Identifier, Identity, Incoming, Loaded};

pub(super) fn request<'a>(
    call: &Call,
    request: &Request<'_>,
    host: Option<&'a Host>,
    fetched: &[Loaded],
) -> Result<Who<'a>, Halt> {
    let by_config = || request_by_config(call, request, host, fetched);
    let Some(identifier) = &call.server().identifier else { return by_config() };
    match ask(identifier, call, Some(request), host, fetched)? {
        Some(who) => Ok(who),
        None => Ok(set_apart(call, by_config()?)),
    }
}

/// `None` if the tenant is unknown, or will be known only with the first request.
pub(super) fn connection<'a>(call: &'a Call, fetched: &[Loaded]) -> Result<Option<Who<'a>>, Halt> {
    let Some(identifier) = &call.server().identifier else {
        return connection_by_config(call, fetched);
    };
    // In HTTPS it is asked about each request, and the name only picks a certificate.
    if call.listener().protocol != Protocol::Https
        && let Some(who) = ask(identifier, call, None, call.server_name.as_deref(), fetched)?
    {
        return Ok(Some(who));
    }
    Ok(connection_by_config(call, fetched)?.map(|who| set_apart(call, who)))
}

fn request_by_config<'a>(
    call: &Call,
    request: &Request<'_>,
    host: Option<&'a Host>,
    fetched: &[Loaded],
) -> Result<Who<'a>, Halt> {
    let directory = call.directory(fetched);
    if call.trusted.get() {
        let mut named =
            directory.tenancy.header().into_iter().flat_map(|name| request.values(name));
        if let Some(value) = named.next() {
            let identity = directory.by_header(value)?.filter(|_| named.next().is_none());
            return Ok(
                identity.ok_or(Reason::BadRequest(Error::Malformed("invalid tenant header")))?
            );
        }
    }
    let identity = directory.by_host(host, call.peer.ip())?.ok_or(Reason::UnknownHost)?;
    // A client may reuse a connection for any name that its certificate covers.
    match (&call.certificate, &call.server_name, host) {
        (Some(certificate), Some(name), Some(host))
            if name.as_str() != host.as_str()
                && !call.trusted.get()
                && !certificate.covers(host) =>
        {
            Err(Reason::WrongCertificate.into())
        }
        _ => Ok(identity),
    }
}

fn connection_by_config<'a>(call: &'a Call, fetched: &[Loaded]) -> Result<Option<Who<'a>>, Halt> {
    let (directory, client) = (call.directory(fetched), call.peer.ip());
    Ok(match (call.listener().protocol, call.server_name.as_deref()) {
        (Protocol::Tcp, None) => Some(directory.by_address(client)?),
        (Protocol::Https, None) => None,
        (_, name) => directory.by_host(name, client)?,
    })
}

/// Asks an embedding program's closure. `None` if it is left to the config.
#[inline(never)]
fn ask(
    identifier: &Identifier,
    call: &Call,
    request: Option<&Request<'_>>,
    host: Option<&Host>,
    fetched: &[Loaded],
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
fn set_apart<'a>(call: &Call, who: Who<'a>) -> Who<'a> {
    let looks_named = |name: &str| is_tenant_name(name) && !name.contains(['.', ':']);
    match who {
        Who::Unlisted(name)
            if looks_named(&name) && !call.snapshot().config.tenancy.has_named_tenants() =>
        {
            Who::Unlisted(format!("{UNLISTED}{name}").into())
        }
        who => who,
    }
}
