//! One certificate for all tenants' hosts, and clients that trust it.

use std::sync::Arc;

use anyhow::Result;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, version};

/// The clients offer nothing else, so every proxy does the same sums.
pub const SUITE: &str = "TLS 1.3, AES-128-GCM, X25519, ECDSA P-256, no resumption";

pub struct Certificate {
    /// With its key.
    pub pem: String,
    roots: RootCertStore,
}

impl Certificate {
    pub fn new() -> Result<Self> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let made =
            rcgen::CertificateParams::new(["*.example.com".to_owned()])?.self_signed(&key)?;
        let mut roots = RootCertStore::empty();
        roots.add(made.der().clone())?;
        Ok(Self { pem: made.pem() + &key.serialize_pem(), roots })
    }

    /// `protocol` is the one that it offers by ALPN.
    pub fn client(&self, protocol: &str) -> Result<TlsConnector> {
        let provider = CryptoProvider {
            cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256],
            kx_groups: vec![aws_lc_rs::kx_group::X25519],
            ..aws_lc_rs::default_provider()
        };
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[&version::TLS13])?
            .with_root_certificates(self.roots.clone())
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        config.alpn_protocols = vec![protocol.into()];
        Ok(Arc::new(config).into())
    }
}
