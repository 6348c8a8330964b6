//! The proxy inside another program.

mod config;
mod handle;
mod server;

pub use config::Config;
pub use handle::Handle;
pub use server::Server;
