//! What one bad tenant costs the others under layered shuffle sharding, and what to set.
//!
//! ```
//! use shard_planner::{Layout, Scheme};
//!
//! // Four layers of eight workers, and two workers of each layer for every tenant.
//! let layout = Layout::new([8, 8, 8, 8], 2)?;
//! let odds = layout.odds(Scheme::Layered, 1, 3)?;
//! assert_eq!(odds.total_loss.to_f64(), 1.0 / 614_656.0);
//! # Ok::<(), shard_planner::Error>(())
//! ```
//!
//! [`Odds`] states the model behind each probability. [`Goal`] finds a layout for a target risk.

// Imports run one way: cli > {audit, diff} > tenant_set > traffic, cli > recommend > odds, cli > report.
mod audit;
/// The command, which is a crate of its own and so needs a way in. No promise covers this.
#[doc(hidden)]
pub mod cli;
mod diff;
mod error;
mod odds;
mod recommend;
mod report;
mod tenant_set;
mod traffic;

pub use error::Error;
pub use odds::{Layout, Odds, Probability, Scheme};
pub use recommend::{Goal, Recommendation};
