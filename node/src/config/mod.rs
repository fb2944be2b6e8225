//! The node's one YAML file, read into plain values with every default filled in.

mod document;
mod sections;
mod settings;
mod tags;
mod token;

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use url::Url;

use self::document::Document;
pub use self::document::KEYS;
use self::settings::{Settings, read_text};
use crate::alarms::SinkOptions;
pub use crate::deployment::{ApplyCommand, CentralConfig};
pub use crate::gate::Mode as RedundancyMode;
use crate::historian::Protocol as HistorianProtocol;
use crate::sync::{Keys, PeerAddress, Transport};

/// The most that a configuration or a secret file may hold, also after aliases and references are expanded.
pub const MAX_FILE_BYTES: usize = 256 * 1024;

/// What is wrong with a configuration: the file, then the line or key, then the cause. Never a value.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", file.display())]
pub struct ConfigError {
    pub file: PathBuf,
    pub problem: String,
}

#[derive(Clone)]
pub struct Config {
    /// Where this was read from. A running node watches it for new sync keys.
    pub file: PathBuf,
    pub node: NodeConfig,
    pub http: HttpConfig,
    pub local_db: LocalDbConfig,
    pub central: CentralConfig,
    pub redundancy: RedundancyConfig,
    pub alarm_historian: HistorianConfig,
}

impl Config {
    pub fn load(file: impl AsRef<Path>) -> Result<Self, ConfigError> {
        read(file.as_ref(), sections::config)
    }

    /// Faults that a node can start with, but that `check-config` refuses.
    pub fn problems(&self) -> Vec<String> {
        let keys = &self.local_db.keys;
        if !self.node.is_driver() || !self.local_db.is_paired() {
            Vec::new()
        } else if keys.unreadable.is_empty() {
            keys.keys().problem().into_iter().collect()
        } else {
            keys.unreadable.clone()
        }
    }
}

fn read<T>(file: &Path, build: impl FnOnce(&Settings, &Path) -> Result<T, String>) -> Result<T, ConfigError> {
    let attempt = || {
        let unreadable = |error| format!("cannot read the configuration: {error}");
        let file = std::path::absolute(file).map_err(unreadable)?;
        let document = Document::parse(&read_text(&file).map_err(unreadable)?)?;
        build(&Settings::new(document, file.parent().unwrap_or(&file))?, &file)
    };
    attempt().map_err(|problem| ConfigError { file: file.into(), problem })
}

#[derive(Clone, Debug)]
pub struct NodeConfig {
    pub name: String,
    pub cluster_id: String,
    pub roles: Vec<NodeRole>,
}

impl NodeConfig {
    /// Only a driver has a database.
    pub fn is_driver(&self) -> bool {
        self.roles.contains(&NodeRole::Driver)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeRole {
    Driver,
    Admin,
}

#[derive(Clone, Debug)]
pub struct HttpConfig {
    pub listen: SocketAddr,
    /// `None`: the node generates one. See [`Config::token`].
    pub token: Option<SecretString>,
}

#[derive(Clone)]
pub struct LocalDbConfig {
    pub path: PathBuf,
    pub sync_listen_address: IpAddr,
    /// 0: no listener.
    pub sync_listen_port: u16,
    pub peer_address: Option<PeerAddress>,
    pub keys: SyncKeys,
    pub transport: Transport,
    pub max_batch_size: usize,
    pub max_oplog_entries: u64,
    pub tombstone_retention: Duration,
}

impl LocalDbConfig {
    pub fn sync_listen(&self) -> Option<SocketAddr> {
        (self.sync_listen_port != 0).then(|| SocketAddr::new(self.sync_listen_address, self.sync_listen_port))
    }

    /// A node is paired if it listens or dials.
    pub fn is_paired(&self) -> bool {
        self.sync_listen().is_some() || self.peer_address.is_some()
    }

    /// The folder that holds the database.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

/// The sync keys. One that cannot be read is absent, not fatal: the node must go on buffering alarms.
#[derive(Clone, Debug, Default)]
pub struct SyncKeys {
    pub api_key: Option<SecretString>,
    pub also_accept_api_key: Option<SecretString>,
    /// Why a configured key is absent.
    pub unreadable: Vec<String>,
}

impl SyncKeys {
    /// Reads the keys alone, so that a fault in another secret does not hold up a rotation.
    pub fn load(file: &Path) -> Result<Self, ConfigError> {
        read(file, |settings, _| Ok(sections::sync_keys(settings)))
    }

    pub fn keys(&self) -> Keys {
        let [api_key, also_accept] = self.exposed();
        match self.unreadable.iter().find(|cause| cause.starts_with("local_db.api_key")) {
            Some(cause) => Keys::unreadable(cause),
            None => Keys::new(api_key, also_accept),
        }
    }

    fn exposed(&self) -> [Option<&str>; 2] {
        [&self.api_key, &self.also_accept_api_key].map(|key| key.as_ref().map(ExposeSecret::expose_secret))
    }
}

impl PartialEq for SyncKeys {
    fn eq(&self, other: &Self) -> bool {
        self.exposed() == other.exposed()
    }
}

#[derive(Clone, Debug)]
pub struct RedundancyConfig {
    pub mode: RedundancyMode,
    pub preferred: bool,
    pub failover_after: Duration,
}

#[derive(Clone)]
pub struct HistorianConfig {
    pub enabled: bool,
    pub protocol: HistorianProtocol,
    /// Always set when `enabled`. It may hold a credential, so never print it whole.
    pub endpoint: Option<Url>,
    pub api_key: Option<SecretString>,
    pub ca_certificate: Option<PathBuf>,
    pub call_timeout: Duration,
    pub sink: SinkOptions,
}
