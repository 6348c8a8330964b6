//! The admin server: probes for orchestrators, metrics, the `/v1` API and the dashboard.

pub mod api;
mod dashboard;
mod guard;
mod handler;
mod metrics;
mod openapi;
mod readiness;
mod response;
mod routes;
pub mod webhook;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use handler::Handler;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::control::{ConfigManager, StartReason};
use crate::net::{BufferedStream, Stream};
use crate::tls::{self, TlsTerminator};

/// Beyond this, the oldest connection that has not shown the token is closed: a sidecar shares loopback
/// with tenants' code, which must not be able to lock out the orchestrator or cut off an operator.
const MAX_UNAUTHENTICATED: usize = 64;
const MAX_CONNECTIONS: usize = 512;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub struct AdminServer {
    handler: Arc<Handler>,
    acceptor: TlsTerminator,
}

impl AdminServer {
    pub fn new(
        manager: Arc<ConfigManager>,
        start_reason: StartReason,
        restarts: u64,
    ) -> io::Result<Arc<Self>> {
        let handler = Arc::new(Handler::new(manager, start_reason, restarts));
        Ok(Arc::new(Self { handler, acceptor: TlsTerminator::new(&[tls::HTTP1])? }))
    }

    /// Accepts from whichever socket is in force. Never returns.
    pub async fn run(self: Arc<Self>) {
        let manager = &self.handler.manager;
        let mut sockets = self.handler.manager.listeners.subscribe();
        let mut tasks = JoinSet::new();
        let mut by_age = VecDeque::<(AbortHandle, Arc<AtomicBool>)>::new();
        loop {
            let key = manager.server.snapshots.current().config.admin.key();
            let socket = sockets
                .borrow_and_update()
                .share(&key, (0, 1))
                .next()
                .map(|socket| socket.try_clone());
            let listener = socket.and_then(|socket| socket.and_then(TcpListener::from_std).ok());
            loop {
                let accepted = tokio::select! {
                    biased;
                    _ = sockets.changed() => break,
                    Some(accepted) = async { Some(listener.as_ref()?.accept().await) } => accepted,
                    () = sleep(PAUSE_AFTER_ERROR), if listener.is_none() => break,
                };
                let Ok((stream, _)) = accepted else {
                    sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                };
                while tasks.try_join_next().is_some() {}
                by_age.retain(|(task, _)| !task.is_finished());
                let mut unauthenticated =
                    by_age.iter().enumerate().filter(|(_, (_, known))| !known.load(Relaxed));
                let count = unauthenticated.clone().count();
                let oldest = unauthenticated.next().map_or(0, |(at, _)| at);
                if count >= MAX_UNAUTHENTICATED || by_age.len() >= MAX_CONNECTIONS {
                    by_age.remove(oldest).inspect(|(task, _)| task.abort());
                }
                let is_authenticated = Arc::<AtomicBool>::default();
                by_age.push_back((
                    tasks.spawn(self.clone().serve(stream, is_authenticated.clone())),
                    is_authenticated,
                ));
                // So that it can show its token before the next arrivals push it out.
                tokio::task::yield_now().await;
            }
        }
    }

    async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        is_authenticated: Arc<AtomicBool>,
    ) -> io::Result<()> {
        let mut stream = BufferedStream::new(Stream::Tcp(stream));
        let certificate =
            self.handler.manager.server.snapshots.current().settings.credentials.admin.clone();
        if let Some(certificate) = certificate {
            (stream, _) =
                timeout(HEAD_TIMEOUT, self.acceptor.accept(stream, &certificate)).await??;
        }
        let handler = &self.handler;
        let is_authenticated = &*is_authenticated;
        let service = service_fn(|request| async move {
            Ok::<_, Infallible>(handler.answer(request, is_authenticated).await)
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
        server.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }
}
