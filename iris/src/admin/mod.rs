//! The admin server: probes for orchestrators, metrics, and the `/v1` API.

pub mod api;
mod metrics;
mod routes;
pub mod webhook;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::fleet::Fleet;
use crate::net::{Channel, Stream};
use crate::tls::{self, Acceptor};
use routes::Routes;

/// Beyond this, the oldest connection is closed: a sidecar shares loopback with tenants' code,
/// which must not be able to lock out the orchestrator.
const MAX_CONNECTIONS: usize = 64;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_LIFETIME: Duration = Duration::from_secs(300);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub struct Admin {
    routes: Routes,
    acceptor: Acceptor,
}

impl Admin {
    pub fn new(fleet: Arc<Fleet>, token: String) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            routes: Routes::new(fleet, token),
            acceptor: Acceptor::new(&[tls::HTTP1])?,
        }))
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>, listener: TcpListener) {
        let (mut tasks, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            by_age.retain(|task| !task.is_finished());
            if by_age.len() == MAX_CONNECTIONS {
                by_age.pop_front().inspect(|oldest| oldest.abort());
            }
            by_age.push_back(tasks.spawn(timeout(CONNECTION_LIFETIME, self.clone().serve(stream))));
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let mut channel = Channel::new(Stream::Tcp(stream));
        if let Some(certificate) = &self.routes.fleet.credentials.admin {
            (channel, _) =
                timeout(HEAD_TIMEOUT, self.acceptor.accept(channel, certificate)).await??;
        }
        let routes = &self.routes;
        let service = service_fn(|request: http::Request<_>| async move {
            Ok::<_, Infallible>(routes.answer(request.into_parts().0).await)
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
        server.serve_connection(TokioIo::new(channel), service).await.map_err(io::Error::other)
    }
}
