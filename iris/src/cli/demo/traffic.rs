//! The demo's clients. They never retry.

use std::net::SocketAddr;
use std::time::Duration;

use http::{Request, header};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};

use crate::net::{Channel, Stream, fetch};

const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Outcome {
    pub(super) tenant: usize,
    pub(super) served: bool,
}

pub(super) fn host(tenant: usize) -> String {
    format!("tenant-{tenant}.example")
}

/// Sends `count` requests at a steady pace, for the tenants in turn.
pub(super) async fn send(
    router: SocketAddr,
    tenants: usize,
    count: usize,
    span: Duration,
) -> Vec<Outcome> {
    let (mut pace, mut requests) = (interval(span / count as u32), JoinSet::new());
    for tenant in (0..tenants).cycle().take(count) {
        pace.tick().await;
        requests.spawn(async move {
            let served = timeout(PATIENCE, get(router, tenant, "/")).await == Ok(Some(()));
            Outcome { tenant, served }
        });
    }
    requests.join_all().await
}

async fn get(router: SocketAddr, tenant: usize, path: &str) -> Option<()> {
    let channel = Channel::new(Stream::Tcp(TcpStream::connect(router).await.ok()?));
    let request = Request::get(path).header(header::HOST, host(tenant)).body(Default::default());
    fetch(channel, request.ok()?, usize::MAX).await.ok()?.status.is_success().then_some(())
}
