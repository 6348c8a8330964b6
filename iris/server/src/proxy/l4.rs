//! A connection of a `tcp`, `tls` or `tls-passthrough` listener: one worker for all of it.

use std::sync::Arc;
use std::task::{Context, Poll};

use iris_config::Protocol;
use iris_core::Work;

use super::call::Call;
use super::reason::Reason;
use super::record::Record;
use super::relay::relay;
use super::roster::Phase;
use super::trip::Trip;
use crate::net::{BufferedStream, Timer, boxed};
use crate::state::{Opener, Security, Tenant};

pub(super) async fn serve(
    call: &Call,
    mut client: BufferedStream,
    tenant: Arc<Tenant>,
    mut record: Record,
) {
    call.ticket.enter(Phase::Busy);
    let outcome = forward(call, &mut client, tenant, &mut record).await;
    record.report(call, outcome);
}

async fn forward(
    call: &Call,
    client: &mut BufferedStream,
    tenant: Arc<Tenant>,
    record: &mut Record,
) -> Result<(), Reason> {
    let security = match call.listener().protocol {
        Protocol::TlsPassthrough => Security::Passthrough,
        _ => Security::OfPool,
    };
    let gone = &mut |_: &mut Context<'_>| Poll::Pending;
    let mut trip = Trip::begin(call, tenant, Work::Stream, record, gone).await?;
    let opener = if client.has_input() { Opener::Router } else { Opener::Either };
    let mut worker = loop {
        match boxed(|| trip.dial(security, opener)).await {
            Ok(worker) => break worker,
            Err(setback) => trip = Box::pin(trip.retry(setback, record, gone)).await?,
        }
    };
    trip.pool.metrics.relays.inc();
    trip.lease.sent(trip.now(), false);
    let timer = &mut Timer::new(trip.pool.config.timeouts.stream);
    relay(&mut trip, client, &mut worker, timer, record).await
}
