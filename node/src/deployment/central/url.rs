//! Central's connection string, with `sslmode` and `sslrootcert` meaning what they mean to `psql`.
//!
//! The driver knows three of the six modes and checks no certificate, so those two options are taken out here.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::config::{ChannelBinding, SslMode};

use super::options;
use super::tls::{Check, Trust};

/// For each address, unless the URL has `connect_timeout`.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(3);
const MALFORMED: &str = "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, with special \
                         characters in the password percent-encoded and no unknown option";

/// How to reach central SQL. It holds the password, so it prints as nothing.
#[derive(Clone)]
pub struct CentralUrl {
    pub(super) driver: tokio_postgres::Config,
    /// The modes in which to try each address, in turn.
    pub(super) modes: &'static [SslMode],
    pub(super) trust: Trust,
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
        let hosts = driver.get_hosts().len();
        if ![0, 1, hosts].contains(&driver.get_ports().len())
            || ![0, hosts].contains(&driver.get_hostaddrs().len())
        {
            return Err("give one port, or one for each host, and no hostaddr, or one for each host".into());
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
        let (modes, check): (&[_], _) = match mode.as_deref().or(left_in) {
            Some("disable") => (&[SslMode::Disable], Check::Nothing),
            Some("allow") => (&[SslMode::Disable, SslMode::Require], unasked),
            None if unasked == Check::IssuerAndName => (&[SslMode::Require], unasked),
            None | Some("prefer") if unasked == Check::Nothing => {
                (&[SslMode::Prefer, SslMode::Disable], unasked)
            }
            // `psql` would go on in plain text, and so hide a certificate that failed the check.
            None | Some("prefer") => (&[SslMode::Prefer], unasked),
            Some("require") => (&[SslMode::Require], unasked),
            Some("verify-ca") if root.is_some() => (&[SslMode::Require], unasked),
            Some("verify-ca") => return Err("sslmode verify-ca needs sslrootcert".into()),
            Some("verify-full") => (&[SslMode::Require], Check::IssuerAndName),
            Some(_) => {
                return Err(
                    "sslmode is one of disable, allow, prefer, require, verify-ca and verify-full".into()
                );
            }
        };
        if driver.get_application_name().is_none() {
            driver.application_name("localdb-node");
        }
        let root_file = root.as_deref().filter(|root| *root != "system").map(resolve);
        Ok(Self { driver, modes, trust: Trust { check, root_file } })
    }
}
