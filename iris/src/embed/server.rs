//! Starting an embedded server.

use std::fmt;
use std::sync::mpsc;

use iris_server::control::ChangeError;
use iris_server::process::{self, HostProcess, cannot_start};
use iris_server::state::{Identifier, LifecycleStage};
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use super::{Config, Handle};
use crate::{Error, Identity, Incoming};

/// The whole proxy, on threads of its own inside your program: listeners, TLS, probes, discovery,
/// reloads and the admin server.
///
/// It leaves the process to you. It handles no signals, starts no processes, changes no limits, and
/// installs no logger or panic hook. It logs through [`tracing`](https://docs.rs/tracing), under
/// targets that begin with `iris`.
///
/// ```
/// use iris::{Config, Identity, Server};
///
/// # let folder = tempfile::tempdir()?;
/// # let seed = fastrand::u128(..);
/// let config = Config::from_toml(format!(
///     r#"
///     seed = "{seed}"
///     admin.address = "127.0.0.1:0"
///     listeners = [{{ address = "127.0.0.1:0" }}]
///     pools.web.layers.host-a = ["unix:app/1.sock", "unix:app/2.sock", "unix:app/3.sock"]
///     "#,
/// ));
/// let handle = Server::new(config.state_dir(folder.path()))
///     .identify(|incoming| match incoming.header("x-api-key") {
///         Some("key-1") => Identity::Tenant("acme".into()),
///         _ => Identity::Denied,
///     })
///     .start()?;
/// println!("listening on {}", handle.listeners()[0]);
/// handle.shutdown();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Server {
    config: Config,
    identifier: Option<Identifier>,
}

impl Server {
    /// Nothing happens until [`start`](Self::start).
    pub fn new(config: Config) -> Self {
        Self { config, identifier: None }
    }

    /// Has `identify` name the tenant of each HTTP request, and of each connection to an L4 listener.
    /// The config must then have a `seed`.
    ///
    /// It runs on the serving threads, so it must be quick and must not block. It is asked once
    /// about each request. If it panics, that request alone fails, with a 500.
    ///
    /// Every name that it gives gets a footprint, so derive names from something that a client cannot
    /// invent.
    pub fn identify(
        self,
        identify: impl Fn(&Incoming<'_>) -> Identity + Send + Sync + 'static,
    ) -> Self {
        Self { identifier: Some(Box::new(identify)), ..self }
    }

    /// Blocks until the listeners are open. It needs no async runtime, and does not use yours.
    ///
    /// # Errors
    ///
    /// If the config is invalid, an address cannot be listened on, or `state_dir` cannot be used.
    pub fn start(self) -> Result<Handle, Error> {
        let (started, has_started) = mpsc::channel();
        let (stop, must_stop) = oneshot::channel();
        let (launch, threads) = self.config.into_launch();
        let host = HostProcess::Embedder { identifier: self.identifier, threads };
        let serve = move || {
            let runtime = Builder::new_current_thread().enable_all().build();
            let runtime = runtime.map_err(|error| cannot_start(&error))?;
            let served = runtime.block_on(async {
                let server = process::Server::start_in(host, launch, Default::default()).await?;
                let manager = server.manager.clone();
                let _ = started.send(manager.clone());
                let _ = must_stop.await;
                server.stop_accepting(LifecycleStage::Stopping);
                server.drain().await;
                manager.release_resources();
                Ok::<_, ChangeError>(())
            });
            // A name lookup that hangs must not hold up the end.
            runtime.shutdown_background();
            served
        };

        let thread = std::thread::Builder::new().name("iris-main".into()).spawn(serve);
        let thread = thread.map_err(|error| Error::no_thread(&error))?;
        match has_started.recv() {
            Ok(manager) => Ok(Handle { manager, stop, thread }),
            Err(_) => Err(match thread.join() {
                Ok(Err(error)) => Error::of(error),
                _ => Error::new("the server failed as it started", "this is a bug in IRIS"),
            }),
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("config", &self.config).finish_non_exhaustive()
    }
}
