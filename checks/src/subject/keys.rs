//! What the gate does with each key of a configuration. A key that is not here never reaches a running node.

use crate::scenario::sabotage::STRANGE_KEY;

pub const ROLES: &str = "node.roles";
pub const APPLY_COMMAND: &str = "central.apply_command";
pub const CA_CERTIFICATE: &str = "alarm_historian.ca_certificate";

pub const YES: [&str; 3] = ["true", "yes", "on"];

/// Stands in for an apply command, so that applying still runs one. The node's image has no other program.
pub const RIG_APPLY_COMMAND: [&str; 2] = ["localdb-node", "--version"];

/// Tested as they are. Their values are numbers, durations and fixed words, so a report may show them.
pub const TUNING: &[&str] = &[
    ROLES,
    "local_db.transport",
    "local_db.max_batch_size",
    "local_db.max_oplog_entries",
    "local_db.tombstone_retention",
    "central.apply_timeout",
    "redundancy.mode",
    "redundancy.preferred",
    "redundancy.failover_after",
    "alarm_historian.enabled",
    "alarm_historian.protocol",
    "alarm_historian.call_timeout",
    "alarm_historian.batch_size",
    "alarm_historian.drain_interval",
    "alarm_historian.max_events_per_second",
    "alarm_historian.max_attempts",
    "alarm_historian.capacity",
    "alarm_historian.when_full",
    "alarm_historian.dead_letter_retention",
];

pub struct Swapped {
    pub key: &'static str,
    /// What the rig's nodes have in its place, in words.
    pub replacement: &'static str,
    /// What `check-config` is shown if the value refers to a secret or a variable, which exist only at the plant.
    /// It must not clash with a value that the file spells out, as a usual port or address could.
    pub stand_in: &'static str,
}

const fn swap(key: &'static str, replacement: &'static str, stand_in: &'static str) -> Swapped {
    Swapped { key, replacement, stand_in }
}

pub const SWAPPED: &[Swapped] = &[
    swap("node.name", "the rig's name for the node", "node"),
    swap("node.cluster_id", "site-a", "site"),
    swap("secrets_dir", "the rig's secrets", "/run/secrets"),
    swap("http.listen", "0.0.0.0:9000, inside the rig", "127.0.0.1:0"),
    swap("http.token", "the rig's token", STRANGE_KEY),
    swap("local_db.path", "/data/localdb.db, on a new volume", "/data/localdb.db"),
    swap("local_db.sync_listen_address", "0.0.0.0, inside the rig", "127.0.0.254"),
    swap("local_db.sync_listen_port", "8083", "1"),
    swap("local_db.peer_address", "the other node, through the rig's gateway", "peer.invalid:8083"),
    swap("local_db.api_key", "the rig's key", STRANGE_KEY),
    swap("local_db.also_accept_api_key", "no second key", STRANGE_KEY),
    swap("central.url", "the rig's PostgreSQL, without TLS", "postgres://node@central.invalid/central"),
    swap("central.artifact_path", "/run/artifact", "/run/artifact"),
    swap(APPLY_COMMAND, "localdb-node --version", "true"),
    swap("alarm_historian.endpoint", "the rig's stub historian, without TLS", "http://historian.invalid"),
    swap("alarm_historian.api_key", "the stub's key", STRANGE_KEY),
    swap(CA_CERTIFICATE, "none", ""),
    swap("alarm_historian.legacy_database", "none, but in the checks of migration", "/data/legacy.db"),
];

pub fn swapped(key: &str) -> Option<&'static Swapped> {
    SWAPPED.iter().find(|swapped| swapped.key == key)
}

pub fn is_known(key: &str) -> bool {
    TUNING.contains(&key) || swapped(key).is_some()
}

pub fn is_section(name: &str) -> bool {
    let mut keys = TUNING.iter().copied().chain(SWAPPED.iter().map(|swapped| swapped.key));
    keys.any(|key| key.split_once('.').is_some_and(|(section, _)| section == name))
}

/// The rig's own endpoints have no password in them, but an operator's may.
pub fn may_hold_a_secret(key: &str) -> bool {
    localdb_rig::holds_a_secret(key) || key.ends_with("endpoint")
}
