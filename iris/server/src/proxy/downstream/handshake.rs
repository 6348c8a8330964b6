//! A connection from its first byte until its protocol takes over.

use std::pin::Pin;
use std::rc::Rc;

use iris_config::Protocol;
use tokio::time::{Sleep, sleep};

use super::http2;
use super::preface::{HandshakeResult, read_preface, send_and_close};
use crate::net::{self, BufferedStream, Timer, boxed};
use crate::proxy::action::proxy_connection;
use crate::proxy::connection::Connection;
use crate::proxy::context::{Context, RequestTenant};
use crate::proxy::reason::{OK, Reason};
use crate::proxy::report::report;
use crate::proxy::stage::{
    guard_connection, identify_connection, is_client_blocked, limit, limit_connections,
};
use crate::proxy::tracker::{Owner, Phase};
use crate::tls::Certificate;

/// A fatal `unrecognized_name` alert (RFC 6066 section 3) in a plaintext record.
const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];

/// What follows the handshake.
enum Accepted {
    Http { certificate: Option<Certificate>, is_http2: bool },
    Relay(RequestTenant),
}

/// Gives the connection back if it speaks HTTP/1.
pub async fn serve(
    mut connection: Rc<Connection>,
    mut channel: BufferedStream,
) -> Option<(Rc<Connection>, BufferedStream)> {
    let started = net::now();
    let timeout = connection.timeouts().handshake;
    let mut deadline = Box::pin(sleep(timeout));
    let unshared = Rc::get_mut(&mut connection)?;
    let preface = before(deadline.as_mut(), boxed(|| read_preface(unshared, &mut channel))).await;

    let mut ctx = Context::new(&connection, connection.listener().config().protocol.name());
    ctx.log.started = started;
    let accepted = match preface {
        Ok(()) => before(deadline.as_mut(), boxed(|| accept(&mut ctx, channel))).await,
        Err(reason) => Err(reason),
    };
    drop(deadline);

    match accepted {
        Ok((mut channel, Accepted::Http { certificate, is_http2 })) => {
            drop(ctx);
            Rc::get_mut(&mut connection)?.certificate = certificate;
            if !is_http2 {
                return Some((connection, channel));
            }
            Box::pin(http2::serve(connection, &mut channel, Timer::new(timeout))).await;
        }
        Ok((mut channel, Accepted::Relay(tenant))) => {
            connection.handle.enter(Phase::Busy);
            let relayed = proxy_connection(&ctx, &tenant, &mut channel).await;
            report(&ctx, None, relayed.map(|()| OK));
        }
        Err(Some(reason)) => report(&ctx, None, Err(reason)),
        Err(None) => {}
    }
    None
}

async fn before<T>(
    deadline: Pin<&mut Sleep>,
    step: impl Future<Output = HandshakeResult<T>>,
) -> HandshakeResult<T> {
    tokio::select! {
        biased;
        result = step => result,
        () = deadline => Err(Some(Reason::ClientTimeout)),
    }
}

/// Finds and admits the tenant, and then terminates TLS if the listener does.
async fn accept(
    ctx: &mut Context<'_>,
    mut channel: BufferedStream,
) -> HandshakeResult<(BufferedStream, Accepted)> {
    let protocol = ctx.listener_config().protocol;
    if protocol == Protocol::Http {
        return Ok((channel, Accepted::Http { certificate: None, is_http2: false }));
    }

    let tenant = identify_connection(ctx).await?;
    if let Some(tenant) = &tenant {
        admit(ctx, tenant)?;
    }

    let certificate = certificate_for(ctx, tenant.as_ref());
    let relayed = tenant.filter(|_| protocol != Protocol::Https);
    match (ctx.thread().acceptors.of(protocol), certificate, relayed) {
        (None, _, Some(tenant)) => Ok((channel, Accepted::Relay(tenant))),
        (Some(tls), Some(certificate), relayed)
            if protocol == Protocol::Https || relayed.is_some() =>
        {
            let accepted = tls.accept(channel, &certificate).await;
            let (channel, is_http2) = accepted.map_err(|_| Reason::HandshakeFailed)?;
            let http = Accepted::Http { certificate: Some(certificate), is_http2 };
            Ok((channel, relayed.map_or(http, Accepted::Relay)))
        }
        _ => {
            if protocol != Protocol::Tcp {
                send_and_close(&mut channel, &UNRECOGNIZED_NAME).await;
            }
            Err(Some(Reason::UnknownHost))
        }
    }
}

/// An HTTPS connection is only counted: rules and the other limits apply to each of its requests.
fn admit(ctx: &Context<'_>, tenant: &RequestTenant) -> Result<(), Reason> {
    if ctx.listener_config().protocol != Protocol::Https {
        guard_connection(ctx, tenant)?;
        return limit(ctx, tenant);
    }
    // A blocked client is let in to get its 403, at no cost to the tenant.
    if is_client_blocked(ctx, tenant) {
        ctx.connection.handle.set_owner(Owner::Blocked);
        return Ok(());
    }
    limit_connections(ctx, tenant)
}

fn certificate_for(ctx: &Context<'_>, tenant: Option<&RequestTenant>) -> Option<Certificate> {
    let own = tenant.and_then(|tenant| tenant.config.as_ref()?.certificate.as_ref());
    let listeners = &ctx.snapshot().settings.credentials.defaults[ctx.listener.position];
    own.or(listeners.as_ref()).cloned()
}
