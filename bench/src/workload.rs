//! The rows that every peer is given: the alarm table with its drain index, under random keys.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use localdb_node::alarms::Event;
use rusqlite::Connection;
use sha2::{Digest, Sha256};

pub const TABLE: &str = "alarms";
pub const ROWS_PER_TRANSACTION: usize = 1000;
pub const PAYLOAD_BYTES: usize = 400;

/// SQLite and PostgreSQL both take this SQL. cr-sqlite needs the defaults.
pub const SCHEMA: &str = "
    CREATE TABLE alarms (
        id               TEXT NOT NULL PRIMARY KEY,
        alarm_id         TEXT NOT NULL DEFAULT '',
        enqueued_at_utc  TEXT NOT NULL DEFAULT '',
        payload_json     TEXT NOT NULL DEFAULT '',
        attempt_count    INTEGER NOT NULL DEFAULT 0,
        last_attempt_utc TEXT,
        last_error       TEXT,
        dead_lettered    INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX alarms_drain ON alarms (dead_lettered, enqueued_at_utc, id);";
pub const INSERT: &str =
    "INSERT INTO alarms (id, alarm_id, enqueued_at_utc, payload_json) VALUES ($1, $2, $3, $4)";
pub const SELECT_ONE: &str = "SELECT payload_json FROM alarms WHERE id = $1";
pub const SELECT_ALL: &str =
    "SELECT id, alarm_id, enqueued_at_utc, payload_json, attempt_count FROM alarms ORDER BY enqueued_at_utc";
const UPDATE: &str = "
    UPDATE alarms SET attempt_count = attempt_count + 1, last_attempt_utc = enqueued_at_utc, last_error = 'busy'
    WHERE id = $1";
/// What the sink does to an alarm that has spent its attempts. It moves the row in the drain index.
const DEAD_LETTER: &str = "
    UPDATE alarms
    SET attempt_count = attempt_count + 1, last_attempt_utc = enqueued_at_utc, last_error = 'refused', dead_lettered = 1
    WHERE id = $1";
const DELETE: &str = "DELETE FROM alarms WHERE id = $1";

#[derive(PartialEq)]
pub struct Row {
    pub id: String,
    pub alarm_id: String,
    pub enqueued_at_utc: String,
    pub payload_json: String,
}

/// Each follows the one before it.
#[derive(Clone, Copy)]
pub enum Change {
    Insert,
    Update,
    DeadLetter,
    Delete,
}

pub fn rows(count: usize) -> Vec<Row> {
    (0..count).map(Row::numbered).collect()
}

/// The same rows under the keys that a node gives them, which rise with the event's time.
pub fn rows_with_node_keys(count: usize) -> Result<Vec<Row>> {
    let rekeyed = |row: Row| Ok(Row { id: Event::parse(&row.payload_json)?.id().to_owned(), ..row });
    rows(count).into_iter().map(rekeyed).collect()
}

impl Row {
    /// The payload is an alarm event that a node accepts.
    pub fn numbered(number: usize) -> Self {
        let id = hex::encode(Sha256::digest(number.to_le_bytes()));
        let alarm_id = format!("line-{}/pump-{}/pressure", number % 7, number % 143);
        let time = Timestamp::constant(1_767_225_600, 0) + SignedDuration::from_millis(number as i64);
        let enqueued_at_utc = format!("{time:.7}");
        let head = format!(
            r#"{{"AlarmId":"{alarm_id}","TimestampUtc":"{enqueued_at_utc}","EquipmentPath":"plant/area-2","AlarmTypeName":"LimitAlarm","Severity":700,"EventKind":"Raised","Message":""#
        );
        let message: String = id.chars().cycle().take(PAYLOAD_BYTES - head.len() - 2).collect();
        Self { payload_json: format!("{head}{message}\"}}"), id, alarm_id, enqueued_at_utc }
    }

    pub fn values(&self) -> [&str; 4] {
        [&self.id, &self.alarm_id, &self.enqueued_at_utc, &self.payload_json]
    }
}

impl Change {
    /// One statement for each row, in the caller's transaction.
    pub fn make(self, connection: &Connection, rows: &[Row]) -> Result<()> {
        let (sql, parameters) = match self {
            Self::Insert => (INSERT, 4),
            Self::Update => (UPDATE, 1),
            Self::DeadLetter => (DEAD_LETTER, 1),
            Self::Delete => (DELETE, 1),
        };
        let mut statement = connection.prepare_cached(sql)?;
        for row in rows {
            statement.execute(rusqlite::params_from_iter(&row.values()[..parameters]))?;
        }
        Ok(())
    }

    /// Fails unless a SQLite table holds exactly what this change leaves of `rows`.
    pub fn check(self, connection: &Connection, rows: &[Row]) -> Result<()> {
        let mut select = connection.prepare(SELECT_ALL)?;
        let found = select.query_map((), |row| {
            let (id, alarm_id, enqueued_at_utc, payload_json, attempts) = row.try_into()?;
            Ok((Row { id, alarm_id, enqueued_at_utc, payload_json }, attempts))
        })?;
        self.check_found(found.map(|row| Ok(row?)), rows)
    }

    /// `found` is the result of [`SELECT_ALL`].
    pub fn check_found(self, found: impl Iterator<Item = Result<(Row, i32)>>, rows: &[Row]) -> Result<()> {
        let (mut expected, attempts) = match self {
            Self::Insert => (rows.iter(), 0),
            Self::Update => (rows.iter(), 1),
            Self::DeadLetter => (rows.iter(), 2),
            Self::Delete => ([].iter(), 0),
        };
        for found in found {
            let (row, its_attempts) = found?;
            ensure!(expected.next() == Some(&row) && its_attempts == attempts, "row {} is wrong", row.id);
        }
        ensure!(expected.len() == 0, "{} rows are missing", expected.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_notices_a_missing_a_surplus_and_an_unchanged_row() {
        let (connection, rows) = (Connection::open_in_memory().unwrap(), rows(3));
        connection.execute_batch(SCHEMA).unwrap();
        Change::Insert.make(&connection, &rows[..2]).unwrap();

        Change::Insert.check(&connection, &rows[..2]).unwrap();
        assert!(Change::Insert.check(&connection, &rows).is_err());
        assert!(Change::Insert.check(&connection, &rows[..1]).is_err());
        assert!(Change::Update.check(&connection, &rows[..2]).is_err());
        assert!(Change::Delete.check(&connection, &rows[..2]).is_err());
    }
}
