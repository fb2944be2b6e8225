//! What the sink says about itself. The cost does not grow with the queue.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::{AlarmSink, tables, time};
use crate::concern::Concern;
use crate::gate::{Position, Role};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DrainState {
    #[default]
    Disabled,
    Idle,
    Draining,
    /// The historian is failing, or every pending event is waiting its turn.
    BackingOff,
    NotPrimary,
    RoleUnknown,
}

impl DrainState {
    pub(super) fn behind_gate(gate: Position) -> Option<Self> {
        let state = if gate.role == Role::Unknown { Self::RoleUnknown } else { Self::NotPrimary };
        (!gate.may_drain()).then_some(state)
    }
}

impl fmt::Display for DrainState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// Counts since the process started: of events, but for `failed_calls`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AlarmCounters {
    pub stored: u64,
    pub duplicates: u64,
    pub refused: u64,
    pub delivered: u64,
    pub dead_lettered: u64,
    pub failed_calls: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AlarmStatus {
    pub enabled: bool,
    pub pending: u64,
    pub dead: u64,
    pub capacity: u64,
    /// How many events this node has ever evicted, and between which times they had been enqueued.
    pub evicted: u64,
    pub evicted_from: Option<Timestamp>,
    pub evicted_to: Option<Timestamp>,
    pub oldest_age_seconds: Option<u64>,
    pub drain_state: DrainState,
    /// When the last batch was sent.
    pub last_drain: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    pub last_error: Option<String>,
    /// When the calls began to fail, while they do.
    pub failing_since: Option<Timestamp>,
    /// The length of the current wait.
    pub backoff_seconds: u64,
    pub counters: AlarmCounters,
}

impl AlarmStatus {
    /// The part of the status that is in the file, for when no node is running on it.
    pub fn of_file(database: &Path) -> rusqlite::Result<Self> {
        let connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        Ok(stored(&connection, Timestamp::now())?.status)
    }
}

struct Stored {
    status: AlarmStatus,
    evicted_at: Option<Timestamp>,
    oldest: Option<Timestamp>,
}

fn stored(connection: &Connection, now: Timestamp) -> rusqlite::Result<Stored> {
    let mut select = connection.prepare_cached(
        "SELECT pending, dead, evicted, evicted_from, evicted_to, evicted_at,
                (SELECT min(enqueued_at_utc) FROM alarm_sf_events WHERE dead_lettered = 0)
         FROM alarm_sf_totals",
    )?;
    select.query_one((), |row| {
        let count = |column| row.get(column).map(tables::count);
        let time = |column| row.get(column).map(|text: Option<String>| time::parse(&text?));
        let status = AlarmStatus {
            pending: count(0)?,
            dead: count(1)?,
            evicted: count(2)?,
            evicted_from: time(3)?,
            evicted_to: time(4)?,
            oldest_age_seconds: time(6)?.map(|oldest| time::between(oldest, now).as_secs()),
            ..AlarmStatus::default()
        };
        Ok(Stored { status, evicted_at: time(5)?, oldest: time(6)? })
    })
}

impl AlarmSink {
    /// The status, and the reasons why it is not healthy.
    pub fn status(&self) -> Result<(AlarmStatus, Vec<Concern>)> {
        let Stored { mut status, evicted_at, oldest } =
            self.db()?.read(|connection| -> Result<_> { Ok(stored(connection, self.now())?) })?;
        status.oldest_age_seconds = self.shared.activity.lock().age_of_oldest(oldest, self.now());
        self.add_activity(&mut status);
        let mut concerns = self.delivery_concerns(&status);
        concerns.extend(self.room_concerns(&status, evicted_at));
        Ok((status, concerns))
    }

    /// For how long every try of the drain has failed to use the database. The historian has no part in it.
    pub fn drain_failing_for(&self) -> Duration {
        self.shared.activity.lock().failed_turns.map_or(Duration::ZERO, |(first, last)| last - first)
    }

    fn add_activity(&self, status: &mut AlarmStatus) {
        let activity = self.shared.activity.lock();
        status.enabled = self.shared.historian.is_some();
        status.capacity = self.shared.options.capacity;
        status.counters = activity.counters;
        status.last_drain = activity.last_drain;
        status.last_success = activity.last_success;
        status.last_error.clone_from(&activity.last_error);
        status.drain_state = match DrainState::behind_gate(self.shared.latch.position()) {
            _ if !status.enabled => DrainState::Disabled,
            Some(closed) => closed,
            None if status.pending == 0 => DrainState::Idle,
            None if activity.backoff.is_none() && activity.failing_since.is_none() => DrainState::Draining,
            None => {
                status.failing_since = activity.failing_since;
                status.backoff_seconds = activity.backoff.map_or(0, |wait| wait.as_secs_f64().ceil() as u64);
                DrainState::BackingOff
            }
        };
    }
}
