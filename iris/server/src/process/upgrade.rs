//! A command's side of an upgrade.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::ipc::{ControlMessage, ControlSocket};

/// The last upgrade's supervisor may still be on its way back.
const RETRY_TIME: Duration = Duration::from_secs(6);
const POLL: Duration = Duration::from_millis(20);

pub(super) const NOT_NOW: &str = "another upgrade is under way, or there is no supervisor";

/// Has the serving process `pid` hand over to `binary`. The inner error says why it did not.
pub async fn request_upgrade(
    state_dir: &Path,
    pid: u32,
    binary: PathBuf,
) -> io::Result<Result<(), String>> {
    let deadline = Instant::now() + RETRY_TIME;
    loop {
        let mut socket = ControlSocket::connect(state_dir)?;
        // The admin address may be another machine's, whose folder has the name of one here.
        if !socket.is_with(pid) {
            return Err(io::Error::other("another router has it"));
        }
        socket.send(&ControlMessage::Upgrade(binary.clone()));
        match socket.receive().await {
            Some((ControlMessage::Upgraded(Err(why)), _))
                if why == NOT_NOW && Instant::now() < deadline =>
            {
                sleep(POLL).await;
            }
            Some((ControlMessage::Upgraded(outcome), _)) => return Ok(outcome),
            _ => return Err(io::Error::other("it closed the connection")),
        }
    }
}
