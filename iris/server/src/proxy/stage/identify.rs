//! Whose a request or a connection is.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use iris_config::{Directory, Protocol, TenantRef, UNLISTED, is_tenant_name};
use iris_core::Host;
use iris_wire::http::{Error, RequestHead};
use tracing::debug;

use crate::proxy::context::{Context, RequestTenant};
use crate::proxy::reason::Reason;
use crate::state::{Identity, Incoming, LoadedTenant, Lookup, Miss};

const INVALID_HEADER: Reason = Reason::BadRequest(Error::Malformed("invalid tenant header"));
const INVALID_NAME: Reason = Reason::BadRequest(Error::Malformed("invalid tenant name"));

type Catalog<'a> = Directory<'a, Lookup<'a>>;
type Match<'a> = Option<TenantRef<'a, Arc<LoadedTenant>>>;

/// What names the tenant.
enum NamedBy<'a> {
    /// An embedding program's closure has.
    Closure(String),
    /// The value of `tenancy.header`, from a trusted proxy.
    Header(&'a [u8]),
    Host(Option<&'a Host>),
    /// The client's address, for a connection that names nothing.
    Address,
}

pub async fn identify(ctx: &mut Context<'_>, head: &RequestHead) -> Result<RequestTenant, Reason> {
    let host = ctx.host(head);
    debug!(
        id = %ctx.id,
        client = &*ctx.connection.peer_ip,
        method = head.method(),
        host = host.map(Host::as_str),
        path = head.path(),
        "received a request"
    );
    let named_by = match ask_closure(ctx, Some(head), host)? {
        Some(name) => NamedBy::Closure(name),
        None => tenant_header(ctx, head)?.map_or(NamedBy::Host(host), NamedBy::Header),
    };

    let found = load(ctx, &named_by).await?.ok_or(Reason::UnknownHost)?;
    if matches!(named_by, NamedBy::Host(_)) && is_misdirected(ctx, host) {
        return Err(Reason::WrongCertificate);
    }
    activate(ctx, found)
}

/// `None` if the tenant is unknown, or will be known only with the first request.
pub async fn identify_connection(ctx: &mut Context<'_>) -> Result<Option<RequestTenant>, Reason> {
    let name = ctx.connection.server_name.as_deref();
    debug!(
        id = %ctx.id,
        client = &*ctx.connection.peer_ip,
        host = name.map(Host::as_str),
        "received a connection"
    );
    let protocol = ctx.listener_config().protocol;
    // In HTTPS the closure is asked about each request, and the name only picks a certificate.
    let named = if protocol == Protocol::Https { None } else { ask_closure(ctx, None, name)? };
    let named_by = match (named, protocol, name) {
        (Some(named), ..) => NamedBy::Closure(named),
        (None, Protocol::Https, None) => return Ok(None),
        (None, Protocol::Tcp, None) => NamedBy::Address,
        (None, _, name) => NamedBy::Host(name),
    };

    let found = load(ctx, &named_by).await?;
    found.map(|found| activate(ctx, found)).transpose()
}

/// `None` if there is no closure, or it leaves the request to the config.
fn ask_closure(
    ctx: &Context<'_>,
    request: Option<&RequestHead>,
    host: Option<&Host>,
) -> Result<Option<String>, Reason> {
    let Some(identifier) = &ctx.server().identifier else { return Ok(None) };
    let incoming = Incoming {
        client: ctx.connection.peer,
        is_trusted: ctx.is_trusted(),
        host: host.map(Host::as_str),
        request,
    };
    match catch_unwind(AssertUnwindSafe(|| identifier(&incoming))) {
        Ok(Identity::Tenant(name)) => Ok(Some(name)),
        Ok(Identity::ByConfig) => Ok(None),
        Ok(Identity::Denied) => Err(Reason::Blocked),
        Err(_) => Err(Reason::IdentifyFailed),
    }
}

fn tenant_header<'a>(ctx: &Context<'_>, head: &'a RequestHead) -> Result<Option<&'a [u8]>, Reason> {
    let Some(name) = ctx.config().tenancy.header().filter(|_| ctx.is_trusted()) else {
        return Ok(None);
    };
    let mut values = head.values(name);
    match (values.next(), values.next()) {
        (value, None) => Ok(value),
        _ => Err(INVALID_HEADER),
    }
}

/// Waits only if the tenant has to be read from the store.
async fn load<'a>(ctx: &mut Context<'_>, named_by: &NamedBy<'a>) -> Result<Match<'a>, Reason> {
    let catalog = &ctx.server().catalog;
    let mut fetched = Vec::new();
    loop {
        let index = Lookup { catalog, fetched: &fetched };
        let key = match named_by.find(ctx, &Directory { tenancy: &ctx.config().tenancy, index }) {
            Ok(None) if matches!(named_by, NamedBy::Header(_)) => return Err(INVALID_HEADER),
            Ok(None) if matches!(named_by, NamedBy::Closure(_)) => return Err(INVALID_NAME),
            Ok(found) => return Ok(found),
            Err(Miss::Busy) => return Err(Reason::LoaderBusy),
            Err(Miss::Unavailable) => return Err(Reason::TenantUnavailable),
            Err(Miss::Cold(key)) => key,
        };
        debug!(id = %ctx.id, "loading the tenant from the store");
        fetched.push(Box::pin(catalog.fetch(key)).await);
        // What was loaded may name a pool that only a newer snapshot has.
        ctx.listener = ctx.connection.listener();
    }
}

/// A client may reuse a connection for any name that its certificate covers, and for no other.
fn is_misdirected(ctx: &Context<'_>, host: Option<&Host>) -> bool {
    match (&ctx.connection.certificate, &ctx.connection.server_name, host) {
        (Some(certificate), Some(name), Some(host)) => {
            name.as_str() != host.as_str() && !ctx.is_trusted() && !certificate.covers(host)
        }
        _ => false,
    }
}

/// Finds the tenant's run-time state and its pool.
fn activate(
    ctx: &Context<'_>,
    found: TenantRef<'_, Arc<LoadedTenant>>,
) -> Result<RequestTenant, Reason> {
    let is_listed = found.listed().is_some();
    debug!(id = %ctx.id, tenant = found.name(), listed = is_listed, "identified the tenant");
    let pool = match found.listed().and_then(|tenant| tenant.pool.as_deref()) {
        Some(own) => ctx.config().find_pool(own).ok_or(Reason::TenantUnavailable)?,
        None => ctx.listener_config().pool,
    };

    let state = ctx.snapshot().tenant(found.name(), is_listed);
    ctx.log.tenant.get_or_init(|| (state.clone(), pool));
    let config = match found {
        TenantRef::Listed(loaded) => Some(loaded),
        TenantRef::Unlisted(_) => None,
    };
    Ok(RequestTenant { state, config, pool })
}

impl<'a> NamedBy<'a> {
    fn find(&self, ctx: &Context<'_>, catalog: &Catalog<'_>) -> Result<Match<'a>, Miss> {
        let client = ctx.connection.peer.ip();
        let found = match self {
            Self::Closure(name) => return catalog.by_header(name.as_bytes()),
            Self::Header(value) => catalog.by_header(value)?,
            Self::Host(host) => catalog.by_host(*host, client)?,
            Self::Address => Some(catalog.by_address(client)?),
        };

        // A stranger picks a host, so it must not stand for a tenant that the closure names. The
        // config sees to that only if it has named tenants of its own.
        let needs_prefix = |name: &str| {
            ctx.server().identifier.is_some()
                && !catalog.tenancy.has_named_tenants()
                && is_tenant_name(name)
                && !name.contains(['.', ':'])
        };
        Ok(match found {
            Some(TenantRef::Unlisted(name)) if needs_prefix(&name) => {
                Some(TenantRef::Unlisted(format!("{UNLISTED}{name}").into()))
            }
            found => found,
        })
    }
}
