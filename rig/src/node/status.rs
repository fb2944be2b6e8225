//! `GET /v1/status`, written down from the node's documentation and not from its code.
//!
//! A missing number is an error, never a zero that a check could take for good news.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub node: String,
    pub cluster_id: String,
    pub version: String,
    /// By the node's own clock.
    pub time: jiff::Timestamp,
    pub role: String,
    pub health: Health,
    pub sync: SyncStatus,
    pub alarms: AlarmStatus,
    pub deployment: DeploymentStatus,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub status: String,
    pub reasons: Vec<Reason>,
}

impl Health {
    pub fn has(&self, code: &str) -> bool {
        self.reasons.iter().any(|reason| reason.code == code)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    pub severity: String,
    pub code: String,
    pub message: String,
    pub advice: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SyncStatus {
    pub paired: bool,
    pub listening: Option<String>,
    pub transport: String,
    pub connected: bool,
    pub peer: Option<String>,
    pub peer_address: Option<String>,
    pub epoch: String,
    pub backlog: u64,
    pub oplog_entries: u64,
    pub parked_rows: u64,
    pub last_error: Option<String>,
    pub paused: Option<String>,
    pub clock_skew_ms: Option<i64>,
    pub diverged_tables: Vec<String>,
    pub counters: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AlarmStatus {
    pub enabled: bool,
    pub pending: u64,
    pub dead: u64,
    pub evicted: u64,
    pub drain_state: String,
    pub last_error: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DeploymentStatus {
    pub state: String,
    pub generation: Option<i64>,
    pub deployment_id: Option<String>,
    pub sha256: Option<String>,
    pub fell_back: bool,
    pub cached_generations: Vec<i64>,
    pub last_error: Option<String>,
}
