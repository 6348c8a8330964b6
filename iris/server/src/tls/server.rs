//! TLS towards clients.

use std::io;
use std::sync::{Arc, OnceLock};

use iris_config::{Diagnostic, KeyPair};
use iris_core::Host;
use rustls::ProtocolVersion::TLSv1_3;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::pki_types::ServerName;
use rustls::server::{ResolvesServerCertUsingSni, ServerSessionMemoryCache};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::TlsAcceptor;
use webpki::EndEntityCert;

use super::{HTTP2, PROVIDER, client, pem};
use crate::net::{BufferedStream, Stream};

/// For TLS 1.2 clients that resume by session id. All others carry a ticket.
const CACHED_SESSIONS: usize = 4096;

#[derive(Clone)]
pub struct Certificate(Arc<LoadedCertificate>);

struct LoadedCertificate {
    key: Arc<CertifiedKey>,
    /// Its DNS names, read when a connection is first used for a second host.
    names: OnceLock<Vec<String>>,
    /// Made at its first handshake, on a listener with ALPN and on one without.
    configs: [OnceLock<Arc<ServerConfig>>; 2],
}

impl Certificate {
    pub fn load(pair: &KeyPair) -> Result<Self, Diagnostic> {
        pem::key_pair(pair).map(Self::new)
    }

    fn new(key: CertifiedKey) -> Self {
        let (names, configs) = Default::default();
        Self(Arc::new(LoadedCertificate { key: Arc::new(key), names, configs }))
    }

    pub fn covers(&self, host: &Host) -> bool {
        match client::server_name(host.as_str()) {
            Some(ServerName::DnsName(host)) => {
                let host = host.as_ref();
                let parent = host.split_once('.').map(|(_, parent)| parent);
                let fits = |name: &String| match name.strip_prefix("*.") {
                    Some(rest) => Some(rest) == parent,
                    None => name == host,
                };
                self.0.names.get_or_init(|| self.dns_names()).iter().any(fits)
            }
            Some(address) => self
                .leaf()
                .is_some_and(|leaf| leaf.verify_is_valid_for_subject_name(&address).is_ok()),
            None => false,
        }
    }

    fn dns_names(&self) -> Vec<String> {
        let leaf = self.leaf();
        leaf.iter().flat_map(|leaf| leaf.valid_dns_names()).map(str::to_ascii_lowercase).collect()
    }

    fn leaf(&self) -> Option<EndEntityCert<'_>> {
        self.0.key.end_entity_cert().ok()?.try_into().ok()
    }
}

/// What all handshakes of one listener share, on every thread. rustls resumes a session only under
/// the server name that began it, so tenants can share the ticket keys.
pub struct TlsTerminator(ServerConfig);

impl TlsTerminator {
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

    /// Returns the secured stream, and whether the client chose HTTP/2.
    pub async fn accept(
        &self,
        mut stream: BufferedStream,
        certificate: &Certificate,
    ) -> io::Result<(BufferedStream, bool)> {
        stream.gather();
        let handshake =
            TlsAcceptor::from(self.config_for(certificate)).accept(stream).into_fallible();
        let mut stream = match handshake.await {
            Ok(stream) => stream,
            Err((error, mut stream)) => {
                // The alert that says why.
                let _ = stream.release(false).await;
                return Err(error);
            }
        };
        let (inner, session) = stream.get_mut();
        // All that TLS 1.3 has left to send is tickets. If a request is here, they go with its answer.
        let has_request = !session.wants_read();
        inner.release(has_request && session.protocol_version() == Some(TLSv1_3)).await?;
        let http2 = session.alpn_protocol() == Some(HTTP2);
        Ok((BufferedStream::new(Stream::tls(stream)), http2))
    }

    fn config_for(&self, Certificate(certificate): &Certificate) -> Arc<ServerConfig> {
        let make = || {
            let mut config = self.0.clone();
            config.cert_resolver = Arc::new(SingleCertAndKey::from(certificate.key.clone()));
            Arc::new(config)
        };
        certificate.configs[usize::from(self.0.alpn_protocols.is_empty())].get_or_init(make).clone()
    }
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::PrivateKeyDer;

    use super::*;

    #[test]
    fn a_certificate_covers_the_hosts_that_a_client_would_accept_it_for() {
        let names = ["*.App.test", "exact.test", "*.test", "a*.odd.test", "127.0.0.1", "::1"];
        let made = rcgen::generate_simple_self_signed(names.map(String::from)).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let key = CertifiedKey::from_der(vec![made.cert.der().clone()], key, &PROVIDER).unwrap();
        let certificate = Certificate::new(key);
        let covered = ["a.app.test", "a_b.app.test", "exact.test", "127.0.0.1", "[::1]"];
        let others =
            ["app.test", "a.b.app.test", "xapp.test", "-.app.test", "ab.odd.test", "127.0.0.2"];
        for text in covered.into_iter().chain(others) {
            let leaf = certificate.leaf().unwrap();
            let is_accepted = client::server_name(text)
                .is_some_and(|name| leaf.verify_is_valid_for_subject_name(&name).is_ok());
            assert_eq!(is_accepted, covered.contains(&text), "{text}");
            assert_eq!(
                certificate.covers(&Host::parse(text.as_bytes()).unwrap()),
                is_accepted,
                "{text}"
            );
        }
    }
}
