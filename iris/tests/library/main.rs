//! The Rust API, used as another crate would use it.
#![allow(clippy::unwrap_used)]

mod blame;
mod health;
mod placement;
mod routing;
#[cfg(feature = "server")]
mod server;

use std::time::{Duration, Instant};

use iris::{Topology, TopologyBuilder};

/// Only a fault makes a test wait this long.
const WAIT_LIMIT: Duration = Duration::from_secs(60);

#[track_caller]
fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_LIMIT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn fleet(layers: usize, workers: usize) -> TopologyBuilder {
    (0..layers).fold(Topology::builder("seed"), |builder, layer| {
        builder.layer(&format!("l{layer}"), (0..workers).map(|n| format!("w{n}")))
    })
}
