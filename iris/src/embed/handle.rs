//! An embedded server that is running.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;

use iris_server::control::{ChangeError, ConfigManager};
use tokio::sync::oneshot;

use crate::Error;

/// A running [`Server`](crate::Server). Dropping it starts a [shutdown](Self::shutdown), and does not
/// wait for the end.
///
/// Tenants, quarantines, drains and metrics are reached through the admin API.
#[must_use = "dropping a handle stops its server"]
pub struct Handle {
    pub(super) manager: Arc<ConfigManager>,
    pub(super) stop: oneshot::Sender<()>,
    pub(super) thread: JoinHandle<Result<(), ChangeError>>,
}

impl Handle {
    /// The listeners' addresses, in the order of the config. Where that asks for port 0, this has the
    /// port that was chosen.
    pub fn listeners(&self) -> Vec<SocketAddr> {
        self.manager.listener_addresses()
    }

    /// Where the admin server listens.
    pub fn admin_address(&self) -> SocketAddr {
        self.manager.admin_address()
    }

    /// The bearer token that the admin API asks for.
    pub fn admin_token(&self) -> String {
        self.manager.token.get()
    }

    /// Reads the config's files again and reopens the access log, as `iris reload` does. It blocks
    /// until the change is in force. An invalid tenant is no error: it is logged, and fails alone.
    ///
    /// # Errors
    ///
    /// If the settings cannot be put in force. The server then goes on with those that it had.
    pub fn reload(&self) -> Result<(), Error> {
        self.manager.reload(false).map(drop).map_err(Error::of)
    }

    /// Stops accepting, and blocks until open requests have ended or `timeouts.drain` has passed. The
    /// ports and `state_dir` are then free.
    pub fn shutdown(self) {
        let _ = self.stop.send(());
        // A panic there has been shown by the panic hook.
        let _ = self.thread.join();
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("listeners", &self.listeners()).finish_non_exhaustive()
    }
}
