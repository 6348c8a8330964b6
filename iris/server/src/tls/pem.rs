//! Reading certificates and keys from files.

use iris_config::{Diagnostic, KeyPair, NamedFile};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::PROVIDER;

pub(super) fn certificates(file: &NamedFile) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
    match CertificateDer::pem_slice_iter(&file.read()?).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(file.error(
            "holds no readable certificate",
            "give a PEM file with whole -----BEGIN CERTIFICATE----- blocks",
        )),
    }
}

pub(super) fn key_pair(pair: &KeyPair) -> Result<CertifiedKey, Diagnostic> {
    let chain = certificates(&pair.cert)?;
    let key = private_key(&pair.key)?;
    CertifiedKey::from_der(chain, key, &PROVIDER).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => pair.key.error(
            format_args!("is not the key of the first certificate in {}", pair.cert.path.display()),
            "use the key that the certificate was issued for, and put that certificate first",
        ),
        rustls::Error::InvalidCertificate(why) => pair.cert.error(
            format_args!("holds an unusable certificate: {why}"),
            "use an X.509 version 3 certificate with a subjectAltName",
        ),
        _ => pair.key.error(
            "holds an unusable key",
            "use RSA of 2048 bits or more, ECDSA P-256, P-384 or P-521, or Ed25519",
        ),
    })
}

fn private_key(file: &NamedFile) -> Result<PrivateKeyDer<'static>, Diagnostic> {
    let text = file.read()?;
    PrivateKeyDer::from_pem_slice(&text).map_err(|_| {
        if memchr::memmem::find(&text, b"ENCRYPTED").is_some() {
            return file
                .error("holds an encrypted key", "decrypt it: openssl pkey -in OLD -out NEW");
        }
        file.error("holds no readable private key", "set key to a PEM file: PKCS#8, PKCS#1 or SEC1")
    })
}
