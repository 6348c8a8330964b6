//! `iris run`.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use tokio::signal::unix::{Signal, SignalKind, signal};
use toml::{Table, Value, toml};

use super::{DEFAULT_CONFIG, Failure};
use crate::config::{Config, LogFormat};
use crate::process::Server;
use crate::telemetry;

#[derive(Args)]
pub(super) struct Run {
    /// The config file
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_CONFIG, conflicts_with = "listen")]
    config: PathBuf,
    /// Serve HTTP here without a file; each host name is a tenant
    #[arg(long, value_name = "ADDR", requires = "layer")]
    listen: Option<SocketAddr>,
    /// A layer and its workers, such as host-a=10.0.0.1:8001-8004,10.0.0.1:9000; repeat for each layer
    #[arg(long, value_name = "NAME=ADDRS", requires = "listen")]
    layer: Vec<String>,
    /// The admin address, in place of the config's
    #[arg(long, value_name = "ADDR")]
    admin: Option<SocketAddr>,
    /// The format of logs, in place of the config's
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

impl Run {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        let mut config = match self.listen {
            Some(listen) => Config::generated(&self.as_file(listen)?.to_string())?,
            None => Config::load(&self.config)?,
        };
        config.admin.address = self.admin.unwrap_or(config.admin.address);
        config.log.format = self.log_format.unwrap_or(config.log.format);
        let _flush_log = telemetry::start_logging(&config.log);
        for warning in &config.warnings {
            tracing::warn!(help = warning.help(), "{}", warning.message());
        }

        let (mut interruption, mut hangup) = (Interruption::new()?, signal(SignalKind::hangup())?);
        let server = Server::start(config).await?;
        loop {
            tokio::select! {
                () = interruption.next() => break,
                _ = hangup.recv() => tracing::warn!("SIGHUP ignored: restart to apply a new config"),
            }
        }
        tracing::info!("draining");
        tokio::select! {
            () = server.drain() => tracing::info!("stopped"),
            () = interruption.next() => tracing::warn!("stopped at once by a second signal"),
        }
        Ok(())
    }

    /// The config that the flags stand for, so that both pass the same checks.
    fn as_file(&self, listen: SocketAddr) -> Result<Table, Failure> {
        let mut layers = Table::new();
        for layer in &self.layer {
            let help = "write each as --layer host-a=10.0.0.1:8001-8004, with a name of its own";
            let invalid = || Failure::usage(format!("{layer:?} is not a new layer"), help);
            let (name, addresses) = layer.split_once('=').ok_or_else(invalid)?;
            let addresses = Value::from(addresses.split(',').map(str::trim).collect::<Vec<_>>());
            if layers.insert(name.to_owned(), addresses).is_some() {
                return Err(invalid());
            }
        }
        let listen = listen.to_string();
        Ok(toml! {
            listeners = [{ address = listen }]
            pools.default.layers = layers
        })
    }
}

/// SIGTERM and SIGINT.
pub(super) struct Interruption([Signal; 2]);

impl Interruption {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub(super) async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
