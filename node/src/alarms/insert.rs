//! The one way into the queue, for intake, import, migration and salvage.

use std::collections::HashMap;

use jiff::Timestamp;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};

use super::event::{self, Event};
use super::{tables, time};

/// Far more alarms than change within one replication lag, which is all that the memory must span.
const ALARMS_PER_GENERATION: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub id: String,
    pub status: ReceiptStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReceiptStatus {
    Stored,
    /// Already pending, dead, or delivered within the ledger's memory.
    Duplicate,
}

/// What became of a set of rows. `read` is `new` plus `already_there`, and `dead` is part of `new`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub read: u64,
    pub new: u64,
    pub already_there: u64,
    pub dead: u64,
}

impl Tally {
    pub(super) fn add(&mut self, row: &NewRow, is_new: bool) {
        self.read += 1;
        self.new += u64::from(is_new);
        self.already_there += u64::from(!is_new);
        self.dead += u64::from(is_new && row.history.dead);
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.new += other.new;
        self.already_there += other.already_there;
        self.dead += other.dead;
    }
}

/// What an event has been through in another queue.
#[derive(Default)]
pub(super) struct History {
    pub enqueued: Option<Timestamp>,
    pub attempt_count: i64,
    pub last_attempt: Option<Timestamp>,
    pub last_error: Option<String>,
    pub dead: bool,
    pub follows: Follows,
}

/// Which event of its alarm a row comes after. See [`Lineage`].
#[derive(Default)]
pub(super) enum Follows {
    #[default]
    LastGiven,
    Recorded(Option<String>),
}

pub(super) struct NewRow {
    pub id: String,
    pub alarm_id: String,
    pub payload: Vec<u8>,
    pub history: History,
}

impl From<Event> for NewRow {
    fn from(Event { id, alarm_id, payload }: Event) -> Self {
        Self { id, alarm_id, payload: payload.into_bytes(), history: History::default() }
    }
}

impl NewRow {
    /// A payload that was stored somewhere else. One that does not parse becomes a dead letter.
    pub fn stored(payload: Vec<u8>, mut alarm_id: String, history: History) -> Self {
        match Event::from_bytes(&payload) {
            Ok(event) => Self { history, ..event.into() },
            Err(error) => {
                alarm_id.truncate(alarm_id.floor_char_boundary(event::MAX_ALARM_ID_BYTES));
                let last_error = Some(unparsable_reason(&error));
                let history = History { last_attempt: None, last_error, dead: true, ..history };
                Self { id: event::unparsable_id(&payload), alarm_id, payload, history }
            }
        }
    }
}

pub(super) fn unparsable_reason(error: &event::EventError) -> String {
    format!("the payload does not parse: {error}")
}

/// The last event that this node was given for each recently active alarm.
///
/// When both nodes are given a Raise, the later write wins and brings its enqueue time, which may
/// be after that of the Clear. So each row also names the event that it follows.
#[derive(Default)]
pub(super) struct Lineage {
    young: HashMap<String, String>,
    old: HashMap<String, String>,
}

impl Lineage {
    fn last_of(&self, alarm_id: &str) -> Option<&String> {
        self.young.get(alarm_id).or_else(|| self.old.get(alarm_id))
    }

    pub fn remember(&mut self, last_events: HashMap<String, String>) {
        for (alarm_id, id) in last_events {
            if self.young.len() >= ALARMS_PER_GENERATION {
                self.old = std::mem::take(&mut self.young);
            }
            // A new string would lie among SQLite's cached pages, and keep one resident after they are freed.
            self.young.entry(alarm_id).and_modify(|last| last.clone_from(&id)).or_insert(id);
        }
    }
}

/// Adds rows within one transaction.
pub(super) struct Inserter<'a> {
    transaction: &'a Connection,
    now: Timestamp,
    next_enqueue: Timestamp,
    lineage: Option<&'a Lineage>,
    pub last_events: HashMap<String, String>,
    pub tally: Tally,
}

impl<'a> Inserter<'a> {
    pub fn new(
        transaction: &'a Connection,
        now: Timestamp,
        lineage: Option<&'a Lineage>,
    ) -> rusqlite::Result<Self> {
        // Starting after the newest row keeps the order when the clock steps back, and when the peer's
        // clock is ahead. A dead letter from a clock that was far ahead would be followed for good.
        let newest: Option<String> = transaction
            .prepare_cached(
                "SELECT max(newest) FROM (
                     SELECT max(enqueued_at_utc) AS newest FROM alarm_sf_events WHERE dead_lettered = 0
                     UNION ALL SELECT max(enqueued_at_utc) FROM alarm_sf_events
                               WHERE dead_lettered = 1 AND enqueued_at_utc < ?)",
            )?
            .query_one([time::text(time::after(now, time::MAX_LEAD))], |row| row.get(0))?;
        let newest = newest.as_deref().and_then(time::parse);
        let next_enqueue = newest.map_or(now, |newest| now.max(time::after(newest, time::TICK)));
        Ok(Self {
            transaction,
            now,
            next_enqueue,
            lineage,
            last_events: HashMap::new(),
            tally: Tally::default(),
        })
    }

    /// Whether the row was new.
    pub fn insert(&mut self, row: &NewRow) -> rusqlite::Result<bool> {
        let is_new = !tables::is_delivered(self.transaction, &row.id)? && self.write(row)?;
        self.last_events.insert(row.alarm_id.clone(), row.id.clone());
        self.tally.add(row, is_new);
        Ok(is_new)
    }

    fn write(&mut self, row: &NewRow) -> rusqlite::Result<bool> {
        let history = &row.history;
        // A time far ahead is replaced, since every later one would follow it.
        let enqueued = history
            .enqueued
            .filter(|enqueued| *enqueued < time::after(self.now, time::MAX_LEAD))
            .unwrap_or_else(|| self.take_time());
        // A dead letter's last attempt is its time of death, from which retention runs.
        let last_attempt = history.last_attempt.or(history.dead.then_some(self.now));
        let payload = match str::from_utf8(&row.payload) {
            Ok(_) => ValueRef::Text(&row.payload),
            Err(_) => ValueRef::Blob(&row.payload),
        };
        let mut insert = self.transaction.prepare_cached(
            "INSERT INTO alarm_sf_events (id, alarm_id, enqueued_at_utc, payload_json, attempt_count,
                                          last_attempt_utc, last_error, dead_lettered, follows_id)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        )?;
        let inserted = insert.execute((
            &row.id,
            &row.alarm_id,
            time::text(enqueued),
            payload,
            history.attempt_count,
            last_attempt.map(time::text),
            &history.last_error,
            history.dead,
            match &history.follows {
                Follows::LastGiven => self.predecessor(&row.alarm_id)?,
                Follows::Recorded(id) => id.as_ref(),
            },
        ))?;
        Ok(inserted > 0)
    }

    fn take_time(&mut self) -> Timestamp {
        let following = time::after(self.next_enqueue, time::TICK);
        std::mem::replace(&mut self.next_enqueue, following)
    }

    /// Only one that is in the queue now: a discarded event may be sent again, after this one.
    fn predecessor(&self, alarm_id: &str) -> rusqlite::Result<Option<&String>> {
        match self.last_events.get(alarm_id).or_else(|| self.lineage?.last_of(alarm_id)) {
            Some(id) if tables::is_queued(self.transaction, id)? => Ok(Some(id)),
            _ => Ok(None),
        }
    }
}
