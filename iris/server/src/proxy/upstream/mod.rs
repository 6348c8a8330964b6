//! Connections to workers.

mod connection;
mod pool;

pub use connection::UpstreamConnection;
pub use pool::{ANYONE, ConnectionOwner, ConnectionPool, PrivateConnections};
