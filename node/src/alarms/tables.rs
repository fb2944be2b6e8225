//! The sink's tables.

use rusqlite::Connection;

use crate::engine::{self, LocalDb};

/// The tables to register: the queue and the ledger of delivered ids.
pub const TABLES: [&str; 2] = ["alarm_sf_events", "alarm_sf_delivered"];

/// Triggers keep the totals, so that they count the peer's rows too and nothing needs `COUNT(*)`.
const SCHEMA: &str = "
CREATE TABLE IF NOT EXISTS alarm_sf_events (
    id               TEXT NOT NULL PRIMARY KEY,
    alarm_id         TEXT NOT NULL,
    enqueued_at_utc  TEXT NOT NULL,
    payload_json     TEXT NOT NULL,
    attempt_count    INTEGER NOT NULL DEFAULT 0,
    last_attempt_utc TEXT,
    last_error       TEXT,
    dead_lettered    INTEGER NOT NULL DEFAULT 0,
    follows_id       TEXT
);
CREATE INDEX IF NOT EXISTS alarm_sf_events_drain ON alarm_sf_events (dead_lettered, enqueued_at_utc, id);

CREATE TABLE IF NOT EXISTS alarm_sf_delivered (
    id               TEXT NOT NULL PRIMARY KEY,
    delivered_at_utc TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS alarm_sf_held (
    id               TEXT NOT NULL PRIMARY KEY,
    alarm_id         TEXT NOT NULL,
    enqueued_at_utc  TEXT,
    payload_json     BLOB NOT NULL,
    attempt_count    INTEGER NOT NULL,
    last_attempt_utc TEXT,
    last_error       TEXT,
    dead_lettered    INTEGER NOT NULL,
    follows_id       TEXT,
    hlc              INTEGER NOT NULL,
    epoch            INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS alarm_sf_migrations (
    fingerprint     TEXT NOT NULL PRIMARY KEY,
    migrated_at_utc TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS alarm_sf_totals (
    pending      INTEGER NOT NULL,
    dead         INTEGER NOT NULL,
    evicted      INTEGER NOT NULL DEFAULT 0,
    evicted_from TEXT,
    evicted_to   TEXT,
    evicted_at   TEXT
);
INSERT INTO alarm_sf_totals (pending, dead)
SELECT (SELECT count(*) FROM alarm_sf_events WHERE dead_lettered = 0),
       (SELECT count(*) FROM alarm_sf_events WHERE dead_lettered = 1)
WHERE NOT EXISTS (SELECT 1 FROM alarm_sf_totals);

CREATE TRIGGER IF NOT EXISTS alarm_sf_count_insert AFTER INSERT ON alarm_sf_events BEGIN
    UPDATE alarm_sf_totals SET pending = pending + 1 - new.dead_lettered, dead = dead + new.dead_lettered
    WHERE rowid = 1;
END;
CREATE TRIGGER IF NOT EXISTS alarm_sf_count_delete AFTER DELETE ON alarm_sf_events BEGIN
    UPDATE alarm_sf_totals SET pending = pending - 1 + old.dead_lettered, dead = dead - old.dead_lettered
    WHERE rowid = 1;
END;
CREATE TRIGGER IF NOT EXISTS alarm_sf_count_update AFTER UPDATE OF dead_lettered ON alarm_sf_events
WHEN new.dead_lettered <> old.dead_lettered BEGIN
    UPDATE alarm_sf_totals
    SET pending = pending + old.dead_lettered - new.dead_lettered,
        dead = dead + new.dead_lettered - old.dead_lettered
    WHERE rowid = 1;
END;
";

/// Creates whatever is missing. The caller then registers [`TABLES`].
pub fn create_tables(db: &LocalDb) -> engine::Result<()> {
    db.execute_batch(SCHEMA)
}

pub(super) fn pending(connection: &Connection) -> rusqlite::Result<u64> {
    connection
        .prepare_cached("SELECT pending FROM alarm_sf_totals")?
        .query_one((), |row| row.get(0))
        .map(count)
}

pub(super) fn count(stored: i64) -> u64 {
    stored.try_into().unwrap_or_default()
}

pub(super) fn is_delivered(connection: &Connection, id: &str) -> rusqlite::Result<bool> {
    connection.prepare_cached("SELECT 1 FROM alarm_sf_delivered WHERE id = ?")?.exists([id])
}

pub(super) fn is_queued(connection: &Connection, id: &str) -> rusqlite::Result<bool> {
    connection.prepare_cached("SELECT 1 FROM alarm_sf_events WHERE id = ?")?.exists([id])
}

pub(super) fn remove_event(transaction: &Connection, id: &str) -> rusqlite::Result<usize> {
    transaction.prepare_cached("DELETE FROM alarm_sf_events WHERE id = ?")?.execute([id])
}

/// Two statements for them all, because SQLite copies aside each page that a statement changes.
pub(super) fn record_deliveries(transaction: &Connection, ids: &[&str], at: &str) -> rusqlite::Result<()> {
    let ids = serde_json::Value::from(ids).to_string();
    let remove = "DELETE FROM alarm_sf_events WHERE id IN (SELECT value FROM json_each(?))";
    transaction.prepare_cached(remove)?.execute([&ids])?;
    let record =
        "INSERT OR IGNORE INTO alarm_sf_delivered (id, delivered_at_utc) SELECT value, ? FROM json_each(?)";
    transaction.prepare_cached(record)?.execute([at, &ids]).map(drop)
}
