//! Where a run took place, and on what.

use std::num::NonZeroUsize;
use std::path::Path;

use localdb_rig::Service;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub system: String,
    pub processors: usize,
    /// Docker's version, if an engine answered.
    pub engine: Option<String>,
}

impl Host {
    pub fn this() -> Self {
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        Self {
            name: gethostname::gethostname().to_string_lossy().into_owned(),
            system: format!("{} {} {}", std::env::consts::OS, release.trim(), std::env::consts::ARCH),
            processors: std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            engine: None,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fingerprint {
    pub role: String,
    pub name: String,
    /// Of the file; for an image, its id.
    pub sha256: String,
    pub bytes: Option<usize>,
    /// What a build calls itself.
    pub version: Option<String>,
}

impl Fingerprint {
    pub fn of(role: &str, path: &Path, content: &[u8]) -> Self {
        Self {
            role: role.into(),
            name: path.display().to_string(),
            sha256: hex::encode(Sha256::digest(content)),
            bytes: Some(content.len()),
            version: None,
        }
    }
}

/// What the gate made of a configuration file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Treatment {
    pub file: String,
    pub runs_as: Vec<Service>,
    pub node: Option<String>,
    pub cluster: Option<String>,
    /// The operator's values.
    pub tuning: Vec<Setting>,
    /// The rig's values. The ones that they replace are never recorded.
    pub swaps: Vec<Setting>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setting {
    pub key: String,
    pub value: String,
}
