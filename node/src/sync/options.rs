//! How a node reaches its peer.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::address::PeerAddress;
use super::keys::Keys;

pub const SHORTEST_BEAT: Duration = Duration::from_millis(10);

/// By default nothing listens and nothing dials.
#[derive(Clone, Debug)]
pub struct SyncOptions {
    /// Nodes of different clusters refuse each other, even with the same key.
    pub cluster_id: String,
    /// A label for logs and status.
    pub node_name: String,
    pub listen: Option<SocketAddr>,
    pub peer_address: Option<PeerAddress>,
    pub keys: Keys,
    pub transport: Transport,
    /// The most rows in a frame.
    pub max_batch_size: usize,
    /// The silence after which the layers above give up on the peer. Sync's own timers are parts of it.
    pub failover_after: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// Mutual TLS 1.3, with certificates derived from the key.
    #[default]
    Tls,
    /// Cleartext HTTP/2. Whoever can watch the wire can read the key and the data.
    H2c,
}

impl Default for SyncOptions {
    fn default() -> Self {
        Self {
            cluster_id: String::new(),
            node_name: String::new(),
            listen: None,
            peer_address: None,
            keys: Keys::default(),
            transport: Transport::default(),
            max_batch_size: 500,
            failover_after: Duration::from_secs(5),
        }
    }
}

impl SyncOptions {
    pub fn is_paired(&self) -> bool {
        self.listen.is_some() || self.peer_address.is_some()
    }

    /// The time between heartbeats, and the longest wait before dialling again.
    pub(super) fn beat(&self) -> Duration {
        (self.failover_after / 5).max(SHORTEST_BEAT)
    }

    /// The silence after which a call is given up.
    pub(super) fn silence_limit(&self) -> Duration {
        self.beat() * 4
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Tls => "tls",
            Self::H2c => "h2c",
        })
    }
}
