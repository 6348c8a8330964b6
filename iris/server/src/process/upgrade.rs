//! A command's side of an upgrade.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::control::{Line, Message};

/// The last upgrade's supervisor may still be on its way back.
const PATIENCE: Duration = Duration::from_secs(6);
const POLL: Duration = Duration::from_millis(20);

pub(super) const NOT_NOW: &str = "another upgrade is under way, or there is no supervisor";

/// Has the serving process `pid` hand over to `binary`. The inner error says why it did not.
pub async fn order_upgrade(
    state_dir: &Path,
    pid: u32,
    binary: PathBuf,
) -> io::Result<Result<(), String>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let mut line = Line::connect(state_dir)?;
        // The admin address may be another machine's, whose folder has the name of one here.
        if !line.is_with(pid) {
            return Err(io::Error::other("another router has it"));
        }
        line.send(&Message::Upgrade(binary.clone()));
        match line.receive().await {
            Some((Message::Upgraded(Err(why)), _))
                if why == NOT_NOW && Instant::now() < deadline =>
            {
                sleep(POLL).await;
            }
            Some((Message::Upgraded(outcome), _)) => return Ok(outcome),
            _ => return Err(io::Error::other("it closed the connection")),
        }
    }
}
