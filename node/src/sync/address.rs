//! Where the peer listens.

use std::fmt;
use std::str::FromStr;

use url::Host;

/// `host:port`. A scheme in front is allowed and means nothing: the `transport` setting decides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerAddress {
    host: Host,
    port: u16,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("it has no port; write host:port, as in site-a-2:8083 or [fd00::2]:8083")]
    NoPort,
    #[error("its port is not a number from 1 to 65535")]
    BadPort,
    #[error("an IPv6 address goes in brackets, as in [fd00::2]:8083")]
    BareIpv6,
    #[error("its host is not a name or an IP address")]
    BadHost,
}

impl FromStr for PeerAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let authority = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
        let (host, port) =
            authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).ok_or(AddressError::NoPort)?;
        if host.contains(':') && !host.starts_with('[') {
            return Err(AddressError::BareIpv6);
        }
        Ok(Self {
            host: Host::parse(host).map_err(|_| AddressError::BadHost)?,
            port: port.parse().ok().filter(|&port| port != 0).ok_or(AddressError::BadPort)?,
        })
    }
}

impl fmt::Display for PeerAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<String, AddressError> {
        text.parse::<PeerAddress>().map(|address| address.to_string())
    }

    #[test]
    fn every_usual_spelling_is_one_address() {
        for text in ["site-a-2:8083", " Site-A-2:8083 ", "http://site-a-2:8083", "https://site-a-2:8083/"] {
            assert_eq!(parsed(text).unwrap(), "site-a-2:8083");
        }
        assert_eq!(parsed("grpc://[fd00:0::2]:443").unwrap(), "[fd00::2]:443");
    }

    #[test]
    fn a_mistake_is_named() {
        assert_eq!(parsed("https://site-a-2"), Err(AddressError::NoPort));
        assert_eq!(parsed("[::1]"), Err(AddressError::NoPort));
        assert_eq!(parsed("fd00::2:8083"), Err(AddressError::BareIpv6));
        assert_eq!(parsed("site-a-2:0"), Err(AddressError::BadPort));
        assert_eq!(parsed("site a:8083"), Err(AddressError::BadHost));
    }
}
