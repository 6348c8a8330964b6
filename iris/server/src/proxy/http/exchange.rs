//! One request, in either HTTP version: identify, admit, pick, forward, report.

use std::future::poll_fn;
use std::task::Poll;

use iris_config::WorkerProtocol;
use iris_core::Host;
use iris_wire::http::{Error, Forwarding, Framing, Request, Version};

use super::end::{Client, Piece};
use super::forward::Forward;
use super::outbound::Outbound;
use super::{pump, reply};
use crate::net::Timer;
use crate::proxy::call::{Call, Halt, Who};
use crate::proxy::reason::Reason;
use crate::proxy::record::{Record, RequestLine};
use crate::proxy::{identify, rules};
use crate::state::{ConnectionPermit, Loaded, OwnedKey};

pub(super) struct Exchange<'a> {
    call: &'a Call,
    record: Record,
    request: Result<Outbound, Reason>,
    is_head: bool,
    /// Where a redirect leads.
    location: Option<Box<str>>,
    permit: Option<ConnectionPermit>,
}

impl<'a> Exchange<'a> {
    /// Takes all that is needed from a head, so that its buffer can go.
    /// If its tenant is not loaded, the caller must fetch what is wanted and try again.
    pub(super) fn new(
        call: &'a Call,
        request: &Request<'_>,
        fetched: &[Loaded],
    ) -> Result<Self, OwnedKey> {
        let host = request.host.as_ref().or(call.server_name.as_deref());
        let identity = match identify::request(call, request, host, fetched) {
            Ok(identity) => Ok(identity),
            Err(Halt::Refused(reason)) => Err(reason),
            Err(Halt::Cold(wanted)) => return Err(wanted),
        };
        let mut exchange = Self::refused(call, request.version, Reason::UnknownHost);
        exchange.is_head = request.method == "HEAD";
        let own_id = hex(call.local().rng.borrow_mut().u128(..));
        let id = call
            .trusted
            .get()
            .then(|| request.given_id())
            .flatten()
            .unwrap_or(own_id.as_flattened());
        if call.snapshot().config.log.access.is_some() {
            exchange.record.request = Some(Box::new(RequestLine {
                id: String::from_utf8_lossy(id).into(),
                method: request.method.into(),
                host: String::from_utf8_lossy(request.authority).into(),
                path: request.target.split('?').next().unwrap_or_default().into(),
            }));
        }
        exchange.request = identity.and_then(|who| exchange.prepare(request, &who, host, id));
        Ok(exchange)
    }

    pub(super) fn refused(call: &'a Call, version: Version, reason: Reason) -> Self {
        let record = Record::new(match version {
            Version::Http10 => "HTTP/1.0",
            Version::Http11 => "HTTP/1.1",
            Version::Http2 => "HTTP/2",
        });
        Self { call, record, request: Err(reason), is_head: false, location: None, permit: None }
    }

    pub(super) async fn run(&mut self, client: &mut dyn Client, timer: &mut Timer) {
        let forwarded = self.forward(client, timer).await;
        let outcome = self.deliver(forwarded, client, timer).await;
        self.record.report(self.call, outcome);
        if let Some(permit) = self.permit.take() {
            self.call.permit.set(Some(permit));
        }
    }

    fn prepare(
        &mut self,
        request: &Request<'_>,
        identity: &Who<'_>,
        host: Option<&Host>,
        request_id: &[u8],
    ) -> Result<Outbound, Reason> {
        let (call, config) = (self.call, &self.call.snapshot().config);
        let tenant = call.place(identity, &mut self.record)?;
        self.permit = call.permit.take().or_else(|| call.local().permit());
        call.admit(self.permit.as_mut(), &tenant)?;
        let size_watch = rules::screen_request(call, identity, request, &mut self.record)?;

        if let Some(port) = call.listener().redirect_to_https {
            self.location = Some(https_url(host, port, &request.target)?.into());
            return Err(Reason::Redirect);
        }
        match (request.max_forwards, request.method) {
            (Some(0), "TRACE") => return Err(Reason::BadRequest(Error::Unsupported("TRACE"))),
            (Some(0), _) => return Err(Reason::MaxForwards),
            _ => {}
        }
        let from = Forwarding {
            peer: &call.peer_ip,
            scheme: if call.certificate.is_some() { "https" } else { "http" },
            trusted: call.trusted.get(),
            tenant: tenant.name(),
            tenant_header: config.tenancy.header(),
            request_id,
        };
        let to_http2 = config.pools[self.record.pool].protocol == WorkerProtocol::Http2;
        let asks_upgrade = request.upgrade.is_some() && !to_http2;
        Ok(Outbound {
            head: request.forwarded_head(&from, asks_upgrade),
            framing: request.framing,
            body: Vec::new(),
            is_whole: request.framing.is_empty(),
            trailers: None,
            size_watch,
            is_head: self.is_head,
            is_idempotent: request.is_idempotent(),
            logs_in_connection: request.logs_in_connection,
            is_grpc: to_http2
                && request.values("content-type").any(|kind| kind.starts_with(b"application/grpc")),
            asks_upgrade,
            is_duplex: to_http2
                && request.version == Version::Http2
                && request.framing == Framing::Chunked,
            awaits_invitation: request.expects_continue && !request.framing.is_empty(),
        })
    }

    async fn forward(&mut self, client: &mut dyn Client, timer: &mut Timer) -> Result<(), Reason> {
        let Self { call, record, permit, .. } = self;
        let request = self.request.as_mut().map_err(|reason| *reason)?;
        let tenant = record.tenant.clone().ok_or(Reason::UnknownHost)?;
        if !request.is_whole {
            buffer_body(call, request, client, timer).await?;
            request.size_watch.count(request.body.len(), call, record)?;
        }
        Forward { call, client, request, record, timer, permit: permit.as_ref() }.run(tenant).await
    }

    /// Sends what is left of the response, or the router's own in its place. It holds no slot.
    async fn deliver(
        &mut self,
        forwarded: Result<(), Reason>,
        client: &mut dyn Client,
        timer: &mut Timer,
    ) -> Result<(), Reason> {
        if let Err(reason) = forwarded {
            if self.record.status.is_some() || reason == Reason::ClientLeft {
                client.abort();
                return forwarded;
            }
            let (location, rng) =
                (self.location.as_deref(), &mut self.call.local().rng.borrow_mut());
            self.record.bytes_out =
                reply::refuse(client, reason, location, self.is_head, rng) as u64;
            self.record.status = Some(reason.status());
        }
        client.complete();
        let mut moved = true;
        let flushed = poll_fn(|cx| {
            if let Poll::Ready(flushed) = pump::flush(client.end(), cx, &mut moved) {
                return Poll::Ready(flushed.map_err(|_| Reason::ClientLeft));
            }
            if std::mem::take(&mut moved) {
                timer.set(self.call.snapshot().config.timeouts.body);
                client.set_stalled(true);
            }
            timer.poll(cx).map(|()| Err(Reason::ClientTimeout))
        });
        let flushed = flushed.await;
        if flushed.is_err() {
            client.abort();
        }
        forwarded.and(flushed)
    }
}

/// Reads a small body before a worker is chosen: a slow client then holds no slot, and the request
/// can be sent again. Of a duplex request, it takes only what has already arrived.
async fn buffer_body(
    call: &Call,
    request: &mut Outbound,
    client: &mut dyn Client,
    timer: &mut Timer,
) -> Result<(), Reason> {
    let config = &call.snapshot().config;
    let limit = config.limits.body_buffer;
    if limit == 0 || matches!(request.framing, Framing::Sized(size) if size > limit as u64) {
        return Ok(());
    }
    if std::mem::take(&mut request.awaits_invitation) {
        reply::invite_body(client);
    }
    let (mut moved, mut stalled) = (true, false);
    let buffered = poll_fn(|cx| {
        while let Poll::Ready(piece) = client.end().poll_body(cx) {
            let piece: Piece<'_> = piece.map_err(|fault| fault.of_client())?;
            request.absorb(piece, config.tenancy.header());
            if request.is_whole || request.body.len() > limit {
                return Poll::Ready(Ok(()));
            }
            moved = true;
        }
        if request.is_duplex {
            return Poll::Ready(Ok(()));
        }
        let _ = client.end().poll_flush(cx).map_err(|fault| fault.of_client())?;
        if !std::mem::replace(&mut stalled, true) {
            client.set_stalled(true);
        }
        if std::mem::take(&mut moved) {
            timer.set(config.timeouts.body);
        }
        timer.poll(cx).map(|()| Err(Reason::ClientTimeout))
    });
    let buffered = buffered.await;
    client.set_stalled(false);
    buffered
}

fn https_url(host: Option<&Host>, port: u16, target: &str) -> Result<String, Reason> {
    let host = host.ok_or(Reason::BadRequest(Error::Malformed("missing Host header")))?.as_str();
    let path = if target.starts_with('/') { target } else { "/" };
    Ok(match port {
        443 => format!("https://{host}{path}"),
        _ => format!("https://{host}:{port}{path}"),
    })
}

fn hex(number: u128) -> [[u8; 2]; 16] {
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value & 0xf)];
    number.to_le_bytes().map(|byte| [digit(byte >> 4), digit(byte)])
}
