//! A connection from its first byte until its protocol takes over: PROXY header, hello and handshake.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;

use iris_config::{Listener, Protocol};
use iris_wire::{hello, proxy_protocol};
use tokio::time::timeout;

use super::call::{Call, Halt, Who};
use super::connection::Connection;
use super::reason::Reason;
use super::record::Record;
use super::{http, identify, l4, rules};
use crate::net::{BufferedStream, Timer, boxed};
use crate::state::Tenant;
use crate::tls::Certificate;

/// A fatal `unrecognized_name` alert (RFC 6066 section 3) in a plaintext record.
const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];
const NOT_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\n\
    Proxy-Status: iris; error=http_request_error; details=\"bad_hello\"\r\n\
    Connection: close\r\nContent-Length: 22\r\n\r\nthis port expects TLS\n";

/// What follows the opening.
enum Next {
    Http1,
    Http2,
    Relay(Arc<Tenant>),
}

/// A failed opening has no reason if the client left without a word, as health checkers do.
type Opening<T> = Result<T, Option<Reason>>;

/// Gives the connection back if it speaks HTTP/1.
pub(super) async fn serve(
    mut connection: Rc<Connection>,
    channel: BufferedStream,
) -> Option<(Rc<Connection>, BufferedStream)> {
    let mut record = Record::new(connection.site().listener().protocol.name());
    let (limit, mut call) = (connection.timeouts().handshake, None);
    let opening = boxed(|| open(&mut connection, channel, &mut call, &mut record));
    let opened = timeout(limit, opening).await.unwrap_or(Err(Some(Reason::ClientTimeout)));
    let call = call.unwrap_or_else(|| Call::begin(&connection));
    match opened {
        Ok((channel, Next::Relay(tenant), _)) => l4::serve(&call, channel, tenant, record).await,
        Ok((mut channel, next, certificate)) => {
            drop((call, record));
            Rc::get_mut(&mut connection)?.certificate = certificate;
            if matches!(next, Next::Http1) {
                return Some((connection, channel));
            }
            Box::pin(http::serve_http2(connection, &mut channel, Timer::new(limit))).await;
        }
        Err(Some(reason)) => record.report(&call, Err(reason)),
        Err(None) => {}
    }
    None
}

/// `call` is the one under whose plan `record` names a tenant.
async fn open(
    connection: &mut Rc<Connection>,
    mut channel: BufferedStream,
    call: &mut Option<Call>,
    record: &mut Record,
) -> Opening<(BufferedStream, Next, Option<Certificate>)> {
    let site = connection.site();
    let (protocol, unshared) = (site.listener().protocol, Rc::get_mut(connection).ok_or(None)?);
    if site.listener().proxy_protocol {
        read_proxy_header(unshared, site.listener(), &mut channel).await?;
    }
    match protocol {
        Protocol::Http => return Ok((channel, Next::Http1, None)),
        Protocol::Tcp => {}
        _ => {
            let hello =
                read_hello(protocol, site.snapshot.config.limits.hello_size, &mut channel).await?;
            unshared.server_name = hello.server_name.map(Box::new);
        }
    }

    let mut fetched = Vec::new();
    let (call, who) = loop {
        let call = &*call.insert(Call::begin(connection));
        match identify::connection(call, &fetched) {
            Ok(who) => break (call, who),
            Err(Halt::Refused(reason)) => return Err(Some(reason)),
            Err(Halt::Cold(wanted)) => fetched.push(call.server().catalog.fetch(wanted).await),
        }
    };
    let tenant = who.as_ref().map(|who| admit(call, who, record)).transpose()?;
    let next =
        if protocol == Protocol::Https { Some(Next::Http1) } else { tenant.map(Next::Relay) };
    match (next, call.local().acceptors.of(protocol), call.certificate_for(who.as_ref())) {
        (Some(next), None, _) => Ok((channel, next, None)),
        (Some(next), Some(acceptor), Some(certificate)) => {
            let accepted = acceptor.accept(channel, &certificate).await;
            let (channel, http2) = accepted.map_err(|_| Reason::HandshakeFailed)?;
            Ok((channel, if http2 { Next::Http2 } else { next }, Some(certificate)))
        }
        _ => {
            if protocol != Protocol::Tcp {
                part_with(&mut channel, &UNRECOGNIZED_NAME).await;
            }
            Err(Some(Reason::UnknownHost))
        }
    }
}

fn admit(call: &Call, who: &Who<'_>, record: &mut Record) -> Result<Arc<Tenant>, Reason> {
    let tenant = call.place(who, record)?;
    if call.listener().protocol != Protocol::Https {
        rules::screen_connection(call, who, record)?;
    }
    let mut permit = call.permit.take();
    call.admit(permit.as_mut(), &tenant)?;
    call.permit.set(permit);
    Ok(tenant)
}

async fn read_proxy_header(
    connection: &mut Connection,
    listener: &Listener,
    channel: &mut BufferedStream,
) -> Opening<()> {
    if !connection.trusted.get() && !listener.trusted_proxies.is_empty() {
        return Err(Some(Reason::BadProxyHeader));
    }
    let parse =
        |bytes: &[u8]| proxy_protocol::Header::parse(bytes).map_err(|_| Reason::BadProxyHeader);
    let (header, size) = read(channel, parse).await?;
    channel.read_buf.consume(size);
    connection.server_name = header.authority.map(Box::new);
    if let Some(addresses) = header.addresses {
        // An L4 proxy passes on whatever headers its client sends, so trust goes by the source.
        connection.peer = addresses.source;
        connection.peer_ip = addresses.source.ip().to_canonical().to_string().into();
        connection.destination = Some(addresses.destination);
    }
    Ok(())
}

/// Leaves the hello in the inbox, for the worker or the handshake.
async fn read_hello(
    protocol: Protocol,
    limit: usize,
    channel: &mut BufferedStream,
) -> Opening<hello::Hello> {
    let mut reader = hello::Reader::default();
    let hello =
        read(channel, |bytes| reader.read(bytes, limit).map_err(|_| Reason::BadHello)).await;
    let looks_like_http = channel.read_buf.bytes().first().is_some_and(u8::is_ascii_uppercase);
    if looks_like_http && protocol == Protocol::Https {
        part_with(channel, NOT_TLS).await;
    }
    hello
}

async fn read<T>(
    channel: &mut BufferedStream,
    mut parse: impl FnMut(&[u8]) -> Result<Option<T>, Reason>,
) -> Opening<T> {
    loop {
        if let Some(value) = parse(channel.read_buf.bytes())? {
            return Ok(value);
        }
        if !matches!(poll_fn(|cx| channel.poll_fill(cx)).await, Ok(1..)) {
            return Err((!channel.read_buf.is_empty()).then_some(Reason::ClientLeft));
        }
    }
}

async fn part_with(channel: &mut BufferedStream, words: &[u8]) {
    channel.write_buf.tail().extend_from_slice(words);
    let _ = poll_fn(|cx| channel.poll_finish(cx)).await;
}
