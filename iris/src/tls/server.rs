//! TLS towards clients.

use std::io;
use std::sync::Arc;

use iris_core::Host;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::server::{ParsedCertificate, ResolvesServerCertUsingSni, ServerSessionMemoryCache};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::TlsAcceptor;

use super::{HTTP2, PROVIDER, client, pem};
use crate::config::{Diagnostic, KeyPair};
use crate::net::{Channel, Stream};

/// For TLS 1.2 clients that resume by session id. All others carry a ticket.
const CACHED_SESSIONS: usize = 4096;

#[derive(Clone)]
pub struct Certificate(Arc<CertifiedKey>);

impl Certificate {
    pub fn load(pair: &KeyPair) -> Result<Self, Diagnostic> {
        pem::key_pair(pair).map(|key| Self(Arc::new(key)))
    }

    pub fn covers(&self, host: &Host) -> bool {
        let leaf = self.0.end_entity_cert().and_then(ParsedCertificate::try_from);
        (leaf.ok().zip(client::server_name(host.as_str())))
            .is_some_and(|(leaf, name)| rustls::client::verify_server_name(&leaf, &name).is_ok())
    }
}

/// What all handshakes of one listener share, on every thread. rustls resumes a session only under
/// the server name that began it, so tenants can share the ticket keys.
pub struct Acceptor(ServerConfig);

impl Acceptor {
    pub fn new(protocols: &[&[u8]]) -> io::Result<Self> {
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        config.ticketer = Ticketer::new().map_err(io::Error::other)?;
        config.session_storage = ServerSessionMemoryCache::new(CACHED_SESSIONS);
        Ok(Self(config))
    }

    /// Returns the secured channel, and whether the client chose HTTP/2.
    pub async fn accept(
        &self,
        channel: Channel,
        certificate: &Certificate,
    ) -> io::Result<(Channel, bool)> {
        let mut config = self.0.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(certificate.0.clone()));
        let stream = TlsAcceptor::from(Arc::new(config)).accept(channel).await?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
        Ok((Channel::new(Stream::tls(stream)), http2))
    }
}
