//! What sync reports: to operators, to health, and to the layers above.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::context::Context;
use super::options::Transport;
use super::transport::CallError;
use crate::concern::Concern;
use crate::engine::Epoch;

/// Past this difference between the wall clocks, health degrades.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncStatus {
    pub paired: bool,
    pub listening: Option<String>,
    pub transport: Transport,
    pub connected: bool,
    /// The peer's node name, once it has been met.
    pub peer: Option<String>,
    pub peer_address: Option<String>,
    pub epoch: String,
    /// Local changes that the peer is not known to hold.
    pub backlog: u64,
    /// One of the nodes needs a full round, whatever `backlog` says.
    pub resyncing: bool,
    pub oplog_entries: u64,
    pub parked_rows: u64,
    pub quarantined_rows: u64,
    /// Why there is no connection, or why the last one was refused.
    pub last_error: Option<String>,
    /// Why rounds do not move.
    pub paused: Option<String>,
    /// The peer's wall clock less this node's.
    pub clock_skew_ms: Option<i64>,
    pub diverged_tables: Vec<String>,
    pub counters: SyncCounters,
}

/// Since the process started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncCounters {
    pub connections: u64,
    pub auth_failures: u64,
    pub rounds_sent: u64,
    pub rounds_applied: u64,
    pub full_rounds_sent: u64,
    pub full_rounds_applied: u64,
    pub rounds_resumed: u64,
    pub rows_sent: u64,
    pub rows_applied: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub audits: u64,
    pub audit_mismatches: u64,
    pub tombstones_pruned: u64,
}

/// The peer, for the layers above. A disconnection clears all but `name` and `last_heard`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerView {
    pub connected: bool,
    pub name: Option<String>,
    pub epoch: Option<Epoch>,
    /// Kept current without waking watchers.
    pub last_heard: Option<Instant>,
    /// Waiting to catch up would be in vain.
    pub rounds_paused: bool,
    pub announcements: BTreeMap<String, Announcement>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announcement {
    pub payload: Bytes,
    /// This node has applied everything that the peer had committed when it made the announcement.
    pub caught_up: bool,
}

/// How the peer's rounds are getting on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reception {
    /// Since the process started.
    pub bytes: u64,
    pub is_applying_full_round: bool,
    /// The last round could not be applied.
    pub is_failing: bool,
}

/// What the tasks have noticed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    pub last_error: Option<String>,
    pub call: CallCondition,
    pub upkeep_failure: Option<String>,
    pub clock_skew_ms: Option<i64>,
    pub clock_in_doubt: bool,
    pub diverged_tables: Vec<String>,
    pub backlog_stalled: bool,
    pub applying_full_round: bool,
}

/// The part that ends with the call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallCondition {
    pub schema_mismatch: Option<String>,
    pub serve_failure: Option<String>,
    pub apply_failure: Option<String>,
    pub peer_trouble: Option<String>,
    pub receiving_full_round: bool,
}

impl Condition {
    pub fn is_skewed(&self) -> bool {
        self.clock_skew_ms.is_some_and(|skew| u128::from(skew.unsigned_abs()) > MAX_CLOCK_SKEW.as_millis())
    }
}

impl CallCondition {
    pub fn own_failure(&self) -> Option<String> {
        self.apply_failure.clone().or_else(|| self.serve_failure.clone())
    }

    fn failure(&self) -> Option<String> {
        self.own_failure().or_else(|| Some(format!("the peer reports: {}", self.peer_trouble.as_ref()?)))
    }
}

impl Context {
    pub fn paused(&self) -> Option<String> {
        let call = self.condition.borrow().call.clone();
        self.db.stats().damage.or_else(|| call.schema_mismatch.clone()).or_else(|| call.failure())
    }

    pub fn status(&self) -> SyncStatus {
        let (stats, condition) = (self.db.stats(), self.condition.borrow().clone());
        let (connected, peer) = {
            let view = self.peer.borrow();
            (view.connected, view.name.clone())
        };
        SyncStatus {
            paired: self.options.is_paired(),
            listening: self.listen_address.map(|address| address.to_string()),
            transport: self.options.transport,
            connected,
            peer,
            peer_address: self.options.peer_address.as_ref().map(ToString::to_string),
            epoch: stats.epoch.to_string(),
            backlog: stats.backlog,
            resyncing: connected && (stats.owes_full_round || condition.call.receiving_full_round),
            oplog_entries: stats.oplog_entries,
            parked_rows: stats.parked_rows,
            quarantined_rows: stats.quarantined_rows,
            last_error: self.key_problem().or(condition.last_error),
            paused: self.paused(),
            clock_skew_ms: condition.clock_skew_ms,
            diverged_tables: condition.diverged_tables,
            counters: SyncCounters { tombstones_pruned: stats.tombstones_pruned, ..*self.counters.lock() },
        }
    }

    pub fn concerns(&self) -> Vec<Concern> {
        let (status, condition) = (self.status(), self.condition.borrow().clone());
        let is_skewed = condition.is_skewed();
        let mut concerns = Vec::new();
        let mut add =
            |make: fn(&str, String, String) -> Concern, code, message: Option<String>, advice: &str| {
                concerns.extend(message.map(|message| make(code, message, advice.to_owned())));
            };
        let degraded = |code: &str, message, advice| Concern::degraded(code, message, advice);
        let unhealthy = |code: &str, message, advice| Concern::unhealthy(code, message, advice);

        let stopped = self.db.stats().damage.map(|damage| format!("sync is stopped: {damage}"));
        add(unhealthy, "sync_stopped", stopped, "stop this node and run `localdb-node reseed`");
        let diverged = (!status.diverged_tables.is_empty()).then(|| {
            format!("the two copies differ in {}, even after a full round", status.diverged_tables.join(", "))
        });
        add(
            unhealthy,
            "diverged",
            diverged,
            "stop the node whose file is damaged and run `localdb-node reseed`",
        );

        let is_closed = self.keys.borrow().presented().is_none();
        let key_code = if is_closed { "sync_closed" } else { "second_key_unfit" };
        let key_advice = self.keys.borrow().advice();
        add(degraded, key_code, self.key_problem(), key_advice);
        let disconnected = (status.paired && !status.connected && !is_closed).then(|| {
            let reason = status.last_error.as_deref().unwrap_or("waiting for it");
            format!("the peer is not connected: {reason}")
        });
        let advice = match &status.last_error {
            Some(error) if error.contains(&CallError::KeyMismatch.to_string()) => {
                "give both nodes the same key; until then both may be Primary, and alarms may arrive twice"
            }
            _ => "check that the peer runs, and the path to its sync port",
        };
        add(degraded, "peer_disconnected", disconnected, advice);
        let stalled = (condition.backlog_stalled && status.backlog > 0)
            .then(|| format!("{} changes exist only on this node", status.backlog));
        add(degraded, "backlog_climbing", stalled, "keep this node's disk until the peer has caught up");
        let resyncing = status.resyncing.then(|| "a full copy is on its way between the nodes".to_owned());
        add(degraded, "resyncing", resyncing, "keep both nodes running until it is through");
        let mismatch = condition.call.schema_mismatch.clone();
        add(degraded, "schema_mismatch", mismatch, "upgrade the other node; sync then resumes by itself");
        add(degraded, "sync_failing", condition.call.failure(), "mend the cause; sync keeps trying");
        let skew = status.clock_skew_ms.filter(|_| is_skewed).map(|skew| {
            let direction = if skew > 0 { "ahead of" } else { "behind" };
            format!("the peer's clock is {} s {direction} this node's", skew.unsigned_abs() / 1000)
        });
        add(degraded, "clock_skew", skew, "set both clocks right, and keep them so with NTP");
        let parked = (status.parked_rows > 0)
            .then(|| format!("{} of the peer's changes could not be applied", status.parked_rows));
        add(
            degraded,
            "rows_parked",
            parked,
            "`localdb-node rows parked` names the cause; they are tried again every minute",
        );
        add(degraded, "upkeep_failing", condition.upkeep_failure, "check the disk that holds the database");
        concerns
    }

    fn key_problem(&self) -> Option<String> {
        self.keys.borrow().problem().filter(|_| self.options.is_paired())
    }
}
