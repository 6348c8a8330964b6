//! The actions that need I/O. A response of the router's own needs only the `ResponseWriter`.

mod proxy;

pub use proxy::{proxy, proxy_connection};
