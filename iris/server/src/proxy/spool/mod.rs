//! Keeping slow clients' bodies on disk, so that no worker waits for them.

mod backlog;
mod pace;
mod reader;

use std::io;
use std::pin::Pin;
use std::sync::Arc;

pub use backlog::Backlog;
pub use pace::Pace;
pub use reader::SpoolReader;

use crate::net::BUFFER_SIZE;
use crate::state::SpoolFile;

/// Bodies go to and from the disk in pieces of about this size.
pub const CHUNK: usize = BUFFER_SIZE;

/// The start of a request's body.
pub struct SpooledBody {
    pub file: Arc<SpoolFile>,
    pub size: u64,
}

type DiskJob<T> = Pin<Box<dyn Future<Output = io::Result<T>>>>;
