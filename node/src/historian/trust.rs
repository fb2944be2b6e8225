//! The certificates that vouch for the historian.

use std::path::Path;

use rustls::RootCertStore;

use super::{HistorianOptions, SetupError};

/// The configured CA alone if there is one, or else the system's.
pub(super) fn roots(options: &HistorianOptions) -> Result<RootCertStore, SetupError> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = &options.ca_certificate {
        add_file(&mut roots, path).map_err(|problem| SetupError::Certificate {
            path: path.clone(),
            problem: problem.to_string(),
        })?;
    } else if options.endpoint.scheme() == "https" {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    Ok(roots)
}

fn add_file(roots: &mut RootCertStore, path: &Path) -> anyhow::Result<()> {
    for certificate in crate::crypto::read_certificates(path)? {
        roots.add(certificate)?;
    }
    anyhow::ensure!(!roots.is_empty(), "it holds no PEM certificate");
    Ok(())
}
