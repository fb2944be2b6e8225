//! Central's connection string, with `sslmode` and `sslrootcert` meaning what they mean to `psql`.
//!
//! The driver knows three of the six modes and checks no certificate, so those two options are taken out here.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::options;

/// For each address, unless the URL has `connect_timeout`. Without one, the driver never passes over a silent address.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(3);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const MALFORMED: &str = "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, with special \
                         characters in the password percent-encoded and no unknown option";

/// How to reach central SQL. It holds the password, so it prints as nothing.
#[derive(Clone)]
pub struct CentralUrl {
    pub(super) driver: tokio_postgres::Config,
    check: Check,
    /// `None`: the system's roots.
    root_file: Option<PathBuf>,
}

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Check {
    Nothing,
    /// Only that the server holds its key, which channel binding depends on.
    Possession,
    Issuer,
    IssuerAndName,
}

impl fmt::Debug for CentralUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("CentralUrl").finish_non_exhaustive()
    }
}

impl CentralUrl {
    /// Reads a URL or `key=value` pairs. The error never quotes the text, as the driver's would.
    pub fn parse(text: &str, resolve: impl FnOnce(&str) -> PathBuf) -> Result<Self, String> {
        let (rest, [mode, root]) = options::take(text, ["sslmode", "sslrootcert"]).ok_or(MALFORMED)?;
        let mut driver: tokio_postgres::Config = rest.parse().map_err(|_| MALFORMED)?;
        // TLS needs a name for the server, which the driver takes only from `host`.
        if driver.get_hosts().is_empty() {
            for address in driver.get_hostaddrs().to_vec() {
                driver.host(address.to_string());
            }
        }
        if driver.get_hosts().is_empty() {
            return Err(MALFORMED.into());
        }
        driver.connect_timeout(driver.get_connect_timeout().copied().unwrap_or(ADDRESS_TIMEOUT));
        let binds = driver.get_channel_binding() == ChannelBinding::Require;
        let unasked = match root.as_deref() {
            Some("system") => Check::IssuerAndName,
            Some(_) => Check::Issuer,
            None if binds => Check::Possession,
            None => Check::Nothing,
        };
        // A `?` inside the query hides an option from us and not from the driver.
        let left_in = match driver.get_ssl_mode() {
            SslMode::Require => Some("require"),
            SslMode::Disable => Some("disable"),
            _ => None,
        };
        let (mode, check) = match mode.as_deref().or(left_in) {
            Some("disable") => (SslMode::Disable, Check::Nothing),
            None if unasked == Check::IssuerAndName => (SslMode::Require, unasked),
            None | Some("allow" | "prefer") => (SslMode::Prefer, unasked),
            Some("require") => (SslMode::Require, unasked),
            Some("verify-ca") if root.is_some() => (SslMode::Require, unasked),
            Some("verify-ca") => return Err("sslmode verify-ca needs sslrootcert".into()),
            Some("verify-full") => (SslMode::Require, Check::IssuerAndName),
            Some(_) => {
                return Err(
                    "sslmode is one of disable, allow, prefer, require, verify-ca and verify-full".into()
                );
            }
        };
        driver.ssl_mode(mode);
        if driver.get_application_name().is_none() {
            driver.application_name("localdb-node");
        }
        Ok(Self { driver, check, root_file: root.as_deref().filter(|root| *root != "system").map(resolve) })
    }

    /// Time to pass over every host, and then to log in.
    pub(super) fn connect_deadline(&self) -> Duration {
        let each = self.driver.get_connect_timeout().copied().unwrap_or_default();
        each.saturating_mul(self.driver.get_hosts().len() as u32).saturating_add(LOGIN_TIMEOUT)
    }

    /// Reads the root certificates, so that replaced ones take effect at the next connection.
    pub(super) fn tls(&self) -> anyhow::Result<MakeRustlsConnect> {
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
