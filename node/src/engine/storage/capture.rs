//! Captures local writes: triggers append each changed key to the oplog, and nothing more.
//!
//! Being triggers, they roll back with the statement or savepoint that fired them. They call functions that
//! only the engine's connection has, so a write from any other connection fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::records::Change;
use super::table::{Table, quote};
use super::{file, oplog};
use crate::engine::error::Result;
use crate::engine::stamp::{Epoch, Hlc};
use crate::engine::value;

/// What ends the name of each of a table's triggers.
const EVENTS: [&str; 4] = ["insert", "update", "delete", "rekey"];
const APPEND: &str = "INSERT INTO localdb_oplog (hlc, epoch, table_id, key, deleted)";
/// In place of an HLC: the rows being written are the peer's.
const APPLYING: Hlc = 0;

/// What the SQL functions and hooks share with the writer. The write lock orders every access.
#[derive(Default)]
pub struct Capture {
    hlc: AtomicI64,
    rows_touched: AtomicU32,
    may_commit: AtomicBool,
    rolled_back: AtomicBool,
}

impl Capture {
    pub fn attach(connection: &mut Connection, epoch: Epoch) -> Result<Arc<Self>> {
        let capture = Arc::new(Self::default());
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;

        let shared = capture.clone();
        connection.create_scalar_function("localdb_only_the_engine_may_write", 0, flags, move |_| {
            let local = shared.hlc.load(Relaxed) != APPLYING;
            shared.rows_touched.fetch_add(u32::from(!local), Relaxed);
            Ok(local)
        })?;
        let shared = capture.clone();
        connection.create_scalar_function("localdb_is_local_write", 0, flags, move |_| {
            Ok(shared.hlc.load(Relaxed) != APPLYING)
        })?;
        let shared = capture.clone();
        connection.create_scalar_function("localdb_hlc", 0, flags, move |_| Ok(shared.hlc.load(Relaxed)))?;
        connection.create_scalar_function("localdb_epoch", 0, flags, move |_| Ok(epoch.0))?;
        connection.create_scalar_function("localdb_key", -1, flags, |call| {
            Ok(value::key((0..call.len()).map(|index| call.get_raw(index))))
        })?;

        // A commit that is not the engine's would put rows on disk that `seen` knows nothing of.
        let shared = capture.clone();
        connection.commit_hook(Some(move || !shared.may_commit.load(Relaxed)))?;
        let shared = capture.clone();
        connection.rollback_hook(Some(move || shared.rolled_back.store(true, Relaxed)))?;
        Ok(capture)
    }

    pub fn begin(&self, connection: &Connection) -> Result<()> {
        file::run(connection, "BEGIN IMMEDIATE")?;
        self.rolled_back.store(false, Relaxed);
        self.hlc.store(APPLYING, Relaxed);
        Ok(())
    }

    pub fn commit(&self, connection: &Connection) -> Result<()> {
        self.may_commit.store(true, Relaxed);
        let committed = file::run(connection, "COMMIT");
        self.may_commit.store(false, Relaxed);
        committed
    }

    /// Whether the transaction has ended since [`Self::begin`], by an error or by the caller's SQL.
    pub fn transaction_lost(&self, connection: &Connection) -> bool {
        self.rolled_back.load(Relaxed) || connection.is_autocommit()
    }

    /// Logs the writes that follow as local ones.
    pub fn stamp_with(&self, hlc: Hlc) {
        self.hlc.store(hlc, Relaxed);
    }

    /// How many replicated rows have been written for the peer since the last call.
    pub fn take_rows_touched(&self) -> u32 {
        self.rows_touched.swap(0, Relaxed)
    }
}

/// Whether a table's capture triggers are in place.
#[derive(PartialEq, Eq)]
pub enum Triggers {
    Missing,
    /// One of the user's triggers is newer. SQLite fires the newest first, so that one could change the row
    /// again, or stop the statement, before the change is logged.
    Overtaken,
    First,
}

pub fn triggers(connection: &Connection, table: &Table) -> Result<Triggers> {
    let mut select = connection.prepare_cached(
        "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE ORDER BY rowid DESC",
    )?;
    let names = select.query_map([table.name()], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?;
    let all_among = |names: &[String]| EVENTS.iter().all(|event| names.contains(&trigger_name(table, event)));
    Ok(match all_among(&names) {
        false => Triggers::Missing,
        true if all_among(&names[..EVENTS.len()]) => Triggers::First,
        true => Triggers::Overtaken,
    })
}

/// A trigger that has overtaken capture and can end a statement without undoing it. Its row is then never logged.
pub fn trigger_that_can_hide_a_row(connection: &Connection, table: &Table) -> Result<Option<String>> {
    let mut select = connection.prepare_cached(
        "SELECT name, sql FROM sqlite_schema
         WHERE type = 'trigger' AND tbl_name = ?1 COLLATE NOCASE
           AND rowid > (SELECT rowid FROM sqlite_schema WHERE type = 'trigger' AND name = ?2)",
    )?;
    for trigger in select.query_map((table.name(), trigger_name(table, EVENTS[0])), |row| row.try_into())? {
        let (name, sql): (String, String) = trigger?;
        let words: Vec<_> =
            sql.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty()).collect();
        let says = |phrase: &[&str]| {
            words
                .windows(phrase.len())
                .any(|run| run.iter().zip(phrase).all(|(a, b)| a.eq_ignore_ascii_case(b)))
        };
        if says(&["AFTER"])
            && [["RAISE", "IGNORE"], ["RAISE", "FAIL"], ["OR", "FAIL"]].iter().any(|it| says(it))
        {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// Whether there is any trigger besides those that capture this many tables.
pub fn has_other_triggers(connection: &Connection, tables: usize) -> Result<bool> {
    let count = "SELECT count(*) FROM (SELECT type FROM main.sqlite_schema UNION ALL SELECT type FROM temp.sqlite_schema)
                 WHERE type = 'trigger'";
    Ok(file::number(connection, count)? != (EVENTS.len() * tables) as i64)
}

pub fn install_triggers(connection: &Connection, table: &Table) -> Result<()> {
    const GUARD: &str = "localdb_only_the_engine_may_write()";
    let (written, deleted) = (entry(table, "NEW.", false), entry(table, "OLD.", true));
    // A trigger of its own, so that a statement which sets no key column pays nothing for it.
    let key_set = format!("UPDATE OF {}", table.each_key_column(", ", |name| name));
    let key_changed =
        table.each_key_column(" OR ", |name| format!("OLD.{name} IS NOT NEW.{name} COLLATE BINARY"));
    let rekeyed = format!("({key_changed}) AND localdb_is_local_write()");
    let triggers = [
        ("INSERT", GUARD, &written),
        ("UPDATE", GUARD, &written),
        ("DELETE", GUARD, &deleted),
        (&key_set, &rekeyed, &deleted),
    ];
    for (event, (statement, condition, entry)) in EVENTS.into_iter().zip(triggers) {
        let (trigger, table) = (trigger_name(table, event), quote(table.name()));
        connection.execute_batch(&format!(
            "DROP TRIGGER IF EXISTS main.{trigger};
             CREATE TRIGGER main.{trigger} AFTER {statement} ON {table} WHEN {condition}
             BEGIN {APPEND} VALUES ({entry}); END"
        ))?;
    }
    Ok(())
}

/// Logs again each row changed after that oplog position whose last entry is wrong about it being there, as
/// entries can be while the triggers are [`Triggers::Overtaken`].
pub fn correct_entries(connection: &Connection, table: &Table, after: i64) -> Result<()> {
    let last = oplog::newest(connection)?.map_or(0, |(position, _)| position);
    let mut append =
        connection.prepare(&format!("{APPEND} VALUES (localdb_hlc(), localdb_epoch(), ?, ?, ?)"))?;
    let (mut rows, mut values) = (table.rows(connection), Vec::new());
    for chunk in oplog::changes(connection, after, last) {
        for Change { row, record, .. } in chunk?.into_iter().filter(|change| change.row.table_id == table.id)
        {
            if rows.read(&row.key, &mut values)? == record.deleted {
                append.execute((table.id, &row.key, !record.deleted))?;
            }
        }
    }
    Ok(())
}

/// Logs every row of the table as written now.
pub fn backfill(connection: &Connection, table: &Table) -> Result<()> {
    let select = format!("SELECT {} FROM main.{}", entry(table, "", false), quote(table.name()));
    connection.execute(&format!("{APPEND} {select}"), ())?;
    Ok(())
}

fn entry(table: &Table, row_prefix: &str, deleted: bool) -> String {
    let key = table.each_key_column(", ", |name| format!("{row_prefix}{name}"));
    format!("localdb_hlc(), localdb_epoch(), {}, localdb_key({key}), {}", table.id, u8::from(deleted))
}

fn trigger_name(table: &Table, event: &str) -> String {
    format!("localdb_{}_{event}", table.id)
}
