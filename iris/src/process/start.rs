//! Starting a router. Whatever can fail does so before the first connection is accepted.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZero;
use std::sync::Arc;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{oneshot, watch};

use super::Server;
use crate::admin::{Admin, webhook};
use crate::config::{self, Config, Diagnostic, Invalid, Problem};
use crate::fleet::{Fleet, Seats};
use crate::proxy::{Proxy, Socket};
use crate::store::StateDir;
use crate::telemetry::{AccessLog, Metrics};
use crate::tls::Credentials;
use crate::{net, probe, sys};

#[derive(Debug)]
pub enum StartError {
    Config(Invalid),
    /// The config is sound, but this machine will not run it.
    System(Diagnostic),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        system(
            format!("cannot start: {error}"),
            "check the limits on open files, threads and memory",
        )
    }
}

fn system(cause: String, help: &str) -> StartError {
    StartError::System(Problem::new(cause, help).at(None))
}

/// The contents of the files that a config names.
pub struct Secrets {
    credentials: Credentials,
    admin_token: Option<String>,
}

impl Secrets {
    pub fn load(config: &Config) -> Result<Self, Invalid> {
        let admin_token = config::admin_token(config.admin.token_file.as_ref())?;
        Ok(Self { credentials: Credentials::load(config)?, admin_token })
    }
}

impl Server {
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let Secrets { credentials, admin_token } =
            Secrets::load(&config).map_err(StartError::Config)?;
        let descriptors = sys::raise_descriptor_limit();
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = config.threads.unwrap_or_else(cores);

        let (listeners, sockets) = bind_listeners(&config, threads)?;
        let admin_socket = bind(config.admin.address, 1, "admin.address")?.remove(0);
        let admin_address = admin_socket.local_addr()?;
        let (state_dir, state_lock, token) = claim_state_dir(&config, admin_address, admin_token)?;
        let access_log = config.log.access.as_ref().map(|path| {
            AccessLog::open(path, config.log.format).map_err(|error| {
                let cause = format!("cannot write to {}: {error}", path.display());
                system(cause, "set log.access to a file in a writable folder, or to \"-\"")
            })
        });
        let (access_log, access_guard) = access_log.transpose()?.unzip();

        let seats = Seats::new(&config, threads, descriptors);
        let metrics = Metrics::new().map_err(io::Error::other)?;
        let fleet =
            Arc::new(Fleet::new(config, credentials, state_dir, seats, metrics, access_log));
        fleet.restore_verdicts().map_err(|error| {
            system(
                format!("cannot read the saved verdicts: {error}"),
                "check the permissions of state_dir",
            )
        })?;
        let mut background = probe::start(&fleet);
        let admin_socket = tokio::net::TcpListener::from_std(admin_socket)?;
        background.spawn(Admin::new(fleet.clone(), token)?.run(admin_socket));
        background.spawn(webhook::run(fleet.clone()));
        fleet.start_upkeep(&mut background);

        let (stop, mut finished) = (watch::Sender::new(false), Vec::new());
        for sockets in sockets {
            finished.push(start_thread(fleet.clone(), sockets, stop.subscribe()).await?);
        }
        for (address, listener) in listeners.iter().zip(&fleet.config.listeners) {
            tracing::info!(%address, protocol = listener.protocol.name(), "listening");
        }
        tracing::info!(admin = %admin_address, threads, max_connections = fleet.seats.total, "serving");
        Ok(Self {
            fleet,
            listeners,
            stop,
            threads: finished,
            _background: background,
            _access_log: access_guard,
            _state_lock: state_lock,
        })
    }
}

/// Returns the bound addresses, and each thread's sockets.
fn bind_listeners(
    config: &Config,
    threads: usize,
) -> Result<(Vec<SocketAddr>, Vec<Vec<Socket>>), StartError> {
    let mut by_thread: Vec<_> = std::iter::repeat_with(Vec::new).take(threads).collect();
    let mut addresses = Vec::new();
    for (position, listener) in config.listeners.iter().enumerate() {
        let sockets = bind(listener.address, threads, "the listener's address")?;
        addresses.push(sockets[0].local_addr()?);
        for (thread, copy) in by_thread.iter_mut().zip(Socket::copies(position, listener, sockets)?)
        {
            thread.push(copy);
        }
    }
    Ok((addresses, by_thread))
}

fn bind(address: SocketAddr, copies: usize, key: &str) -> Result<Vec<TcpListener>, StartError> {
    net::listen(address, copies).map_err(|error| {
        let remedy = match error.kind() {
            io::ErrorKind::AddrInUse => "stop the program that holds this port",
            io::ErrorKind::PermissionDenied => "grant CAP_NET_BIND_SERVICE for ports below 1024",
            _ => "check that this machine has that address",
        };
        system(
            format!("cannot listen on {address}: {error}"),
            &format!("{remedy}, or change {key}"),
        )
    })
}

/// Returns the folder, its lock, and the admin token.
fn claim_state_dir(
    config: &Config,
    admin: SocketAddr,
    token: Option<String>,
) -> Result<(StateDir, File, String), StartError> {
    const HELP: &str = "set state_dir to a writable folder that is this router's alone";
    let folder = StateDir::of(config)
        .map_err(|error| system(format!("cannot choose a state_dir: {error}"), HELP))?;
    let claim = || {
        let lock = folder.lock()?;
        folder.set_admin_address(admin)?;
        let token = token.or_else(|| folder.admin_token());
        io::Result::Ok((lock, token.map_or_else(|| folder.generate_admin_token(), Ok)?))
    };
    let unusable = |error| system(format!("cannot use {}: {error}", folder.path().display()), HELP);
    let (lock, token) = claim().map_err(unusable)?;
    Ok((folder, lock, token))
}

/// The thread drains when `stop` turns true or its sender is dropped.
async fn start_thread(
    fleet: Arc<Fleet>,
    sockets: Vec<Socket>,
    mut stop: watch::Receiver<bool>,
) -> io::Result<oneshot::Receiver<usize>> {
    let ((started, has_started), (finished, has_finished)) =
        (oneshot::channel(), oneshot::channel());
    std::thread::Builder::new().name("iris-proxy".to_owned()).spawn(move || {
        let runtime =
            Builder::new_current_thread().enable_all().build_local(LocalOptions::default());
        let made = runtime.and_then(|runtime| {
            runtime.block_on(async { Proxy::new(fleet, sockets) }).map(|proxy| (runtime, proxy))
        });
        match made {
            Ok((runtime, proxy)) => {
                let _ = started.send(Ok(()));
                let cut =
                    runtime.block_on(proxy.run(async { drop(stop.wait_for(|&stop| stop).await) }));
                runtime.shutdown_background();
                let _ = finished.send(cut);
            }
            Err(error) => drop(started.send(Err(error))),
        }
    })?;
    has_started.await.map_err(io::Error::other)?.map(|()| has_finished)
}
