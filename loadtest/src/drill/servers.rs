//! What runs as a drill's workers: the sample worker, or a real application server.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use iris_core::sim::{Fault, Scenario};
use serde::Serialize;

/// The line that an application prints as it kills its process.
pub const DIED: &str = "DIED";

const APPS: [(&str, &str); 2] = [
    ("app.py", include_str!("../../apps/app.py")),
    ("cluster.js", include_str!("../../apps/cluster.js")),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ServerKind {
    /// `iris demo worker`
    Sample,
    /// One process that serves one request at a time
    GunicornSync,
    /// One process with 8 threads
    GunicornThreaded,
    /// Four processes behind one socket
    GunicornPrefork,
    /// One process with an event loop, and no supervisor of its own
    Uvicorn,
    /// A cluster of two processes behind one socket
    Node,
}

impl ServerKind {
    /// A real fleet is small, as most are, and so that several fit on one machine. `None` if the drill
    /// needs what only the sample worker can do.
    pub fn fit(self, scenario: Scenario) -> Option<Scenario> {
        let slots = match self {
            Self::Sample => return Some(scenario),
            Self::GunicornSync => 1,
            Self::GunicornPrefork => 4,
            Self::GunicornThreaded => 8,
            Self::Uvicorn | Self::Node => 64,
        };
        let is_possible =
            !scenario.layer4 && !matches!(scenario.fault, Fault::Worker(_) | Fault::Dependency(_));
        let service = Duration::from_millis(10);
        is_possible.then_some(Scenario {
            layers: 2,
            layer_size: 4,
            slots,
            tenants: 60,
            rate: 100.0,
            service,
            ..scenario
        })
    }

    pub fn install_apps(folder: &Path) -> Result<()> {
        Ok(APPS.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?)
    }

    /// `folder` has the applications and, for TLS, the file `cert`.
    pub fn command(
        self,
        iris: &Path,
        folder: &Path,
        scenario: &Scenario,
        worker: usize,
        address: SocketAddr,
    ) -> Command {
        let (host, port) = (address.ip().to_string(), address.port().to_string());
        let (name, slots, address) =
            (worker.to_string(), scenario.slots.to_string(), address.to_string());
        let service = format!("{}ms", scenario.service.as_millis());
        let cert = folder.join("cert").display().to_string();
        let gunicorn = |option| {
            vec!["--log-level", "critical", "--bind", &address, option, &slots, "app:wsgi"]
        };
        let (program, arguments) = match self {
            Self::Sample => {
                let mut arguments = vec!["demo", "worker", "--tethered", "--log", "--name", &name];
                arguments.extend(["--listen", &address, "--slots", &slots, "--service", &service]);
                arguments
                    .extend(scenario.layer4.then_some(["--cert", &cert]).into_iter().flatten());
                (iris, arguments)
            }
            Self::GunicornSync | Self::GunicornPrefork => {
                (Path::new("gunicorn"), gunicorn("--workers"))
            }
            Self::GunicornThreaded => (Path::new("gunicorn"), gunicorn("--threads")),
            Self::Uvicorn => {
                let quiet = ["--log-level", "critical", "--lifespan", "off"];
                (
                    Path::new("uvicorn"),
                    [&quiet[..], &["--host", &host, "--port", &port, "app:asgi"]].concat(),
                )
            }
            Self::Node => (Path::new("node"), vec!["cluster.js", &host, &port]),
        };

        let mut command = Command::new(program);
        command.args(arguments).env("WORKER", &name).env("SERVICE", &service);
        if self != Self::Sample {
            command.current_dir(folder);
        }
        command
    }
}
