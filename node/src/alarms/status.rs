//! What the sink says about itself. The cost does not grow with the queue.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};

use super::error::{Result, SinkError};
use super::intake::Refusal;
use super::{AlarmSink, WhenFull, tables, time};
use crate::concern::{Concern, Severity};
use crate::gate::{Position, Role};

const REFUSAL_IS_NEWS_FOR: Duration = Duration::from_secs(60);
const EVICTION_IS_NEWS_FOR: Duration = Duration::from_secs(60 * 60);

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

/// The part of the status that lives in memory.
#[derive(Default)]
pub(super) struct Activity {
    pub counters: AlarmCounters,
    pub last_error: Option<String>,
    pub legacy: Option<Concern>,
    pub legacy_retry: time::Throttle,
    pub refusal: Option<Refusal>,
    pub refusal_warning: time::Throttle,
    pub eviction_warning: time::Throttle,
    drain_error: Option<String>,
    /// The first and the last of the turns in a row that could not use the database.
    failed_turns: Option<(Instant, Instant)>,
    /// The oldest event's enqueue time, and the earliest time at which it is known to have been there.
    oldest: Option<(Timestamp, Timestamp)>,
    last_drain: Option<Timestamp>,
    last_success: Option<Timestamp>,
    failing_since: Option<Timestamp>,
    backoff: Option<Duration>,
}

impl Activity {
    pub fn turned(&mut self, error: Option<&SinkError>) {
        let now = Instant::now();
        self.drain_error = error.map(ToString::to_string);
        self.failed_turns = error.map(|_| (self.failed_turns.map_or(now, |(first, _)| first), now));
    }

    /// An enqueue time can be in the future, after a wrong clock, and then the age runs from when it was seen.
    fn age_of_oldest(&mut self, enqueued: Option<Timestamp>, now: Timestamp) -> Option<u64> {
        let known = self.oldest.filter(|(oldest, _)| Some(*oldest) == enqueued).map(|(_, since)| since);
        self.oldest = enqueued.map(|enqueued| (enqueued, known.unwrap_or(enqueued).min(now)));
        self.oldest.map(|(_, since)| time::between(since, now).as_secs())
    }

    pub fn sending(&mut self, now: Timestamp) {
        self.last_drain = Some(now);
        self.backoff.take_if(|_| self.failing_since.is_none());
    }

    pub fn delivered(&mut self, events: u64, now: Timestamp) {
        if self.failing_since.is_some() {
            tracing::info!("the historian accepts alarms again");
        }
        self.counters.delivered += events;
        self.last_success = Some(now);
        self.at_rest();
    }

    pub fn failed(&mut self, reason: &str, now: Timestamp) {
        if self.failing_since.is_none() || self.last_error.as_deref() != Some(reason) {
            tracing::warn!(?reason, "the historian is not taking alarms; they stay queued");
        }
        self.counters.failed_calls += 1;
        self.failing_since.get_or_insert(now);
        self.last_error = Some(reason.into());
    }

    pub fn wait(&mut self, wait: Option<Duration>) {
        self.backoff = wait;
    }

    pub fn at_rest(&mut self) {
        (self.failing_since, self.backoff) = (None, None);
    }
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

    fn delivery_concerns(&self, status: &AlarmStatus) -> Vec<Concern> {
        let activity = self.shared.activity.lock();
        let mut concerns = Vec::from_iter(activity.legacy.clone());
        if let (Some(since), Some(error)) = (status.failing_since, &status.last_error) {
            concerns.push(Concern::degraded(
                "historian_failing",
                format!("the historian has taken no alarm since {since:.0}: {error}"),
                "check the historian and the network to it; alarms stay on disk, and go by themselves when it is back",
            ));
        }
        if let Some(error) = &activity.drain_error {
            concerns.push(Concern::degraded(
                "drain_failing",
                format!("the drain cannot use the database: {error}"),
                "check the disk that holds the database; the drain keeps trying",
            ));
        }
        if status.dead > 0 {
            concerns.push(Concern::degraded(
                "dead_letters",
                format!("dead letters that the historian will not get until someone acts: {}", status.dead),
                "see why with `dead list`, mend the cause, then `dead retry` or `dead discard`",
            ));
        }
        if !status.enabled && status.pending > 0 && !self.shared.latch.position().replicated() {
            concerns.push(Concern::degraded(
                "alarms_stranded",
                format!("the sink is disabled, with alarms still pending: {}", status.pending),
                "set alarm_historian.enabled until the queue is empty",
            ));
        }
        concerns
    }

    fn room_concerns(&self, status: &AlarmStatus, evicted_at: Option<Timestamp>) -> Vec<Concern> {
        let refusal =
            self.shared.activity.lock().refusal.filter(|refusal| refusal.at.elapsed() < REFUSAL_IS_NEWS_FOR);
        let graded = |for_disk: bool, concern: Concern| match refusal {
            Some(refusal) if refusal.for_disk == for_disk => Concern {
                severity: Severity::Unhealthy,
                message: format!("alarms are being refused: {}", concern.message),
                ..concern
            },
            _ => concern,
        };
        let mut concerns = Vec::new();
        if status.enabled && status.pending >= status.capacity - status.capacity / 10 {
            let consequence = match self.shared.options.when_full {
                WhenFull::Refuse => "new ones are refused",
                WhenFull::EvictOldest => "the oldest are dropped",
            };
            let message = format!("the queue holds {} of {} alarms", status.pending, status.capacity);
            let advice = format!(
                "restore delivery, or raise alarm_historian.capacity; when it is full, {consequence}"
            );
            concerns.push(graded(false, Concern::degraded("queue_full", message, advice)));
        }
        if let Some(space) = self.shared.disk.space()
            && status.enabled
            && space.available < space.reserve.saturating_add(space.reserve / 4)
        {
            let [available, reserve] = [space.available >> 20, space.reserve >> 20];
            let message = format!("the disk has {available} MiB free, and intake stops at {reserve} MiB");
            let advice = "free some space, or restore delivery; intake resumes by itself";
            concerns.push(graded(true, Concern::degraded("disk_full", message, advice)));
        }
        if let (Some(at), Some(from), Some(to)) = (evicted_at, status.evicted_from, status.evicted_to)
            && time::between(at, self.now()) < EVICTION_IS_NEWS_FOR
        {
            concerns.push(Concern::degraded(
                "alarms_evicted",
                format!(
                    "the full queue has dropped {} alarms, enqueued from {from:.0} to {to:.0}",
                    status.evicted
                ),
                "record that gap in the alarm history, and restore delivery",
            ));
        }
        concerns
    }
}
