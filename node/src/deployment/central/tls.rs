//! Checks as much of central's certificate as its URL asks for. The driver checks none of it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    Nothing,
    /// Only that the server holds its key, which channel binding depends on.
    Possession,
    Issuer,
    IssuerAndName,
}

#[derive(Clone)]
pub struct Trust {
    pub check: Check,
    /// `None`: the system's roots.
    pub root_file: Option<PathBuf>,
}

impl Trust {
    /// Reads the root certificates, so that replaced ones take effect at the next connection.
    pub fn connector(&self) -> anyhow::Result<MakeRustlsConnect> {
        let provider = crate::crypto::provider();
        let mut roots = RootCertStore::empty();
        if matches!(self.check, Check::Issuer | Check::IssuerAndName) {
            roots.add_parsable_certificates(match &self.root_file {
                Some(path) => crate::crypto::read_certificates(path)
                    .with_context(|| format!("cannot read sslrootcert {}", path.display()))?,
                None => rustls_native_certs::load_native_certs().certs,
            });
            ensure!(!roots.is_empty(), "there is no root certificate to check it against; see sslrootcert");
        }
        let verifier =
            Verifier { check: self.check, roots, algorithms: provider.signature_verification_algorithms };
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if matches!(self.check, Check::Issuer | Check::IssuerAndName) {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.check == Check::IssuerAndName {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.unless_unchecked(|| verify_tls12_signature(message, certificate, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.unless_unchecked(|| verify_tls13_signature(message, certificate, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// A signature by an unchecked certificate proves nothing, and parsing would refuse the X.509 version 1
    /// certificates that many servers have.
    fn unless_unchecked(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.check == Check::Nothing { Ok(HandshakeSignatureValid::assertion()) } else { verify() }
    }
}
