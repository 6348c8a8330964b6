//! TLS from clients and towards workers.

use std::io::{Read as _, Write as _};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConnection, HandshakeKind, ServerConfig, ServerConnection, StreamOwned};

use crate::support::h2::{Client, block_on};
use crate::support::{
    AUTHORITY, Mock, OK, Peer, Router, Setup, listener, pool, provider, tls_client, tls_client_for,
};

const TENANTS: &str = "[tenancy]\npatterns = ['{tenant}.x.test']\n\
    [tenants.own]\nhosts = ['own.test']\ncert = 'own.pem'\n";

fn start(listener: &str) -> (Mock, Router) {
    let worker = Mock::answering(|_| OK);
    let setup = Setup::new(&format!("{listener}{TENANTS}{}", pool("", &[&worker.address])));
    (worker, setup.certificate("own.pem", &["own.test"]).start())
}

#[test]
fn a_tenant_gets_its_own_certificate_or_the_listeners() {
    let (worker, router) = start(&listener("https", ""));
    for (name, tenant) in [("own.test", "own"), ("a.x.test", "a")] {
        assert_eq!(
            Peer::connect_tls(router.address(0), name, tls_client(&[])).get(name, "/").status(),
            200
        );
        let seen = worker.last();
        assert_eq!(
            (seen.field("x-iris-tenant"), seen.field("x-forwarded-proto")),
            (Some(tenant), Some("https"))
        );
    }
    let mut unknown = Peer::connect_tls(router.address(0), "localhost", tls_client(&[]));
    assert_eq!(unknown.get("localhost", "/").refusal(), (421, "unknown_host"));
    assert_eq!(router.get("a.x.test", "/").text(), "this port expects TLS\n");
}

#[test]
fn a_name_without_any_certificate_gets_an_alert() {
    let (_worker, router) = start(&listener("https", "").replace("cert = 'default.pem'", ""));
    let mut client = Peer::connect_tls(router.address(0), "a.x.test", tls_client(&[]));
    let error = client.io.read(&mut [0]).unwrap_err();
    assert!(error.to_string().contains("UnrecognisedName"), "{error}");
}

#[test]
fn a_connection_serves_other_tenants_only_if_its_certificate_covers_them() {
    let (worker, router) = start(&listener("https", ""));
    block_on(async {
        let mut client = Client::connect_tls(router.address(0), "a.x.test").await;
        assert_eq!(client.get("https://b.x.test/").await.status(), 200);
        assert_eq!(worker.last().field("x-iris-tenant"), Some("b"));
        assert_eq!(client.get("https://own.test/").await.status(), 421);
    });
    let mut client = Peer::connect_tls(router.address(0), "own.test", tls_client(&["http/1.1"]));
    assert_eq!(client.get("a.x.test", "/").refusal(), (421, "wrong_certificate"));
}

#[test]
fn sessions_resume_on_any_thread_in_both_tls_versions() {
    let (_worker, router) = start(&listener("https", ""));
    for version in rustls::ALL_VERSIONS {
        let config = tls_client_for(&[version], &[]);
        for round in 0..8 {
            let session =
                ClientConnection::new(config.clone(), "own.test".try_into().unwrap()).unwrap();
            let mut stream =
                StreamOwned::new(session, TcpStream::connect(router.address(0)).unwrap());
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
            stream.read_to_end(&mut Vec::new()).unwrap();
            assert_eq!(stream.conn.handshake_kind() == Some(HandshakeKind::Resumed), round > 0);
        }
    }
}

#[test]
fn workers_are_verified_and_may_verify_the_router() {
    let [cert, key] = AUTHORITY.issue(&["app.internal"]);
    let clients = WebPkiClientVerifier::builder_with_provider(AUTHORITY.roots().into(), provider())
        .build()
        .unwrap();
    let chain = vec![CertificateDer::from_pem_slice(cert.as_bytes()).unwrap()];
    let server = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients);
    let server = Arc::new(
        server
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap())
            .unwrap(),
    );
    let worker = Mock::new(move |peer| {
        let session = ServerConnection::new(server.clone()).unwrap();
        let mut peer =
            Peer::over(peer.socket, |socket| Box::new(StreamOwned::new(session, socket)));
        while peer.message().is_some() && peer.try_send(OK) {}
    });
    for (tls, status) in [
        ("ca = 'ca.pem', server_name = 'app.internal', cert = 'default.pem'", 200),
        ("ca = 'listed.pem', server_name = 'app.internal', cert = 'default.pem'", 200),
        ("ca = 'listed.pem', server_name = 'other.internal', cert = 'default.pem'", 503),
        ("ca = 'ca.pem', server_name = 'other.internal', cert = 'default.pem'", 503),
        ("ca = 'default.pem', server_name = 'app.internal', cert = 'default.pem'", 503),
        ("ca = 'ca.pem', server_name = 'app.internal'", 503),
    ] {
        let config = listener("http", "")
            + &pool(&format!("health.path = '/'\ntls = {{ {tls} }}"), &[&worker.address]);
        let router = Setup::new(&config).file("listed.pem", &cert).start();
        assert_eq!(router.get("a", "/").status(), status, "{tls}");
    }
}

/// What a handshake writes is gathered, so each way out of it must send that.
#[test]
fn a_client_that_sends_no_request_gets_its_tickets_or_its_alert() {
    let (_worker, router) = start(&listener("https", ""));
    let mut stranger = Peer::connect_tls(router.address(0), "own.test", tls_client(&["spdy/3"]));
    let error = stranger.io.read(&mut [0]).unwrap_err();
    assert!(error.to_string().contains("NoApplicationProtocol"), "{error}");

    let mut session =
        ClientConnection::new(tls_client(&[]), "own.test".try_into().unwrap()).unwrap();
    let mut peer = Peer::connect(router.address(0));
    while session.tls13_tickets_received() == 0 {
        session.complete_io(&mut peer.socket).unwrap();
    }
}
