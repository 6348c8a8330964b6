//! The stages that a request passes before its action, in this order: identify, guard, limit, route,
//! body and filter. An L4 connection passes the first three.

mod body;
mod filter;
mod guard;
mod identify;
mod limit;
mod route;
mod upload;

pub use body::read_body;
pub use filter::filter;
pub use guard::{guard, guard_connection, is_client_blocked};
pub use identify::{identify, identify_connection};
pub use limit::{limit, limit_connections};
pub use route::route;
