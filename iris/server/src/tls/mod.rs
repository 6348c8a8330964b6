//! Certificates, and TLS towards clients and workers.

mod client;
mod pem;
mod server;

use std::sync::{Arc, LazyLock};

pub use client::Connector;
use iris_config::{Config, Diagnostic, Invalid, KeyPair};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
pub use server::{Certificate, TlsTerminator};

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

pub const HTTP1: &[u8] = b"http/1.1";
pub const HTTP2: &[u8] = b"h2";

/// The contents of every certificate and key file that the settings name.
#[derive(Default)]
pub struct Credentials {
    pub admin: Option<Certificate>,
    /// By listener.
    pub defaults: Vec<Option<Certificate>>,

    /// By pool.
    pub connectors: Vec<Option<Connector>>,
    /// Present if the webhook is `https`.
    pub webhook: Option<Connector>,
}

impl Credentials {
    pub fn load(config: &Config) -> Result<Self, Invalid> {
        let mut errors: Vec<Diagnostic> = Vec::new();
        let mut load = |pair: &Option<KeyPair>| {
            Certificate::load(pair.as_ref()?).map_err(|error| errors.push(error)).ok()
        };
        let admin = load(&config.admin.certificate);
        let defaults = config.listeners.iter().map(|l| load(&l.certificate)).collect();
        let connectors = (config.pools.iter())
            .map(|pool| {
                let connector = Connector::for_workers(pool.tls.as_ref()?, pool.protocol);
                connector.map_err(|error| errors.push(error)).ok()
            })
            .collect();
        let webhook = (config.webhook.as_ref().filter(|url| url.0.scheme_str() == Some("https")))
            .and_then(|_| Connector::public().map_err(|error| errors.push(error)).ok());
        if !errors.is_empty() {
            return Err(Invalid(errors));
        }
        Ok(Self { admin, defaults, connectors, webhook })
    }
}
