//! What capture must know of the schema, kept current even while a write changes it: which tables are captured,
//! where their keys lie, whether a guard was dropped, and whether there is any trigger to run.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER;
use rusqlite::hooks::AuthAction;

use super::handle::Handle;
use crate::error::Result;
use crate::storage::{file, guards};

pub struct Watched {
    pub table_id: i64,
    name: String,
    /// By their place in the table's definition.
    pub key_columns: Vec<i32>,
}

#[derive(Default)]
pub struct Watch {
    known: Mutex<Known>,
    /// How many statements compiled since the transaction began could outdate `known`.
    alterations: AtomicU32,
    /// Once an alteration has run or been undone, SQLite compiles every statement anew before it runs again.
    /// So `known` needs checking only after something was compiled, or for a blob, which needs no statement.
    in_doubt: AtomicBool,
    guard_dropped: AtomicBool,
}

#[derive(Default)]
struct Known {
    tables: Vec<Watched>,
    /// A rollback lets SQLite use a schema's version twice, so the alterations by then are part of it.
    version: Option<(i64, u32)>,
}

impl Watch {
    /// Call it when a transaction has just begun.
    pub fn begin(&self, connection: &Connection) -> Result<()> {
        let mut known = self.known.lock();
        if self.alterations.swap(0, Relaxed) > 0 {
            // A cached alteration could run in a later write with no word of it here.
            connection.flush_prepared_statement_cache();
            known.version = None;
        }
        if let Some(current) = self.reload_if_stale(connection, &known)? {
            // Any trigger makes SQLite copy aside each page that a statement changes, and the guards do nothing.
            connection
                .set_db_config(SQLITE_DBCONFIG_ENABLE_TRIGGER, guards::any_other_trigger(connection)?)?;
            *known = current;
        }
        Ok(())
    }

    /// Hears of each part of a statement that is being compiled.
    pub fn compiling(&self, handle: Handle, action: AuthAction<'_>) -> Result<()> {
        let brings_triggers = match action {
            AuthAction::CreateTrigger { .. } => true,
            AuthAction::Pragma { pragma_name, .. } => pragma_name.eq_ignore_ascii_case("writable_schema"),
            _ => false,
        };
        if brings_triggers || matches!(action, AuthAction::AlterTable { .. }) {
            self.alterations.fetch_add(1, Relaxed);
        }
        if matches!(action, AuthAction::DropTrigger { trigger_name, .. } if guards::is_guard(trigger_name)) {
            self.guard_dropped.store(true, Relaxed);
        }
        self.in_doubt.store(self.alterations.load(Relaxed) > 0, Relaxed);
        // An authorizer is not meant to change its connection, but the next statement may need the trigger. This
        // only sets a flag and expires the statements, so a query that is half read may fail.
        if brings_triggers {
            handle.connection()?.set_db_config(SQLITE_DBCONFIG_ENABLE_TRIGGER, true)?;
        }
        Ok(())
    }

    /// Calls `capture` if the table with that name is a registered one.
    pub fn if_watched(
        &self,
        handle: Handle,
        name: &str,
        capture: impl FnOnce(&Watched) -> Result<()>,
    ) -> Result<()> {
        let mut known = self.known.lock();
        if self.in_doubt.load(Relaxed) || self.alterations.load(Relaxed) > 0 && handle.is_writing_blob() {
            if let Some(current) = self.reload_if_stale(&handle.connection()?, &known)? {
                *known = current;
            }
            self.in_doubt.store(false, Relaxed);
        }
        known.tables.iter().find(|table| table.name.eq_ignore_ascii_case(name)).map_or(Ok(()), capture)
    }

    /// Whether a guard, or a table with its guards, was dropped since the last call.
    pub fn take_guard_dropped(&self) -> bool {
        self.guard_dropped.swap(false, Relaxed)
    }

    fn reload_if_stale(&self, connection: &Connection, known: &Known) -> Result<Option<Known>> {
        let version = Some((file::schema_version(connection)?, self.alterations.load(Relaxed)));
        if known.version == version {
            return Ok(None);
        }
        let mut select = connection
            .prepare_cached("SELECT cid FROM pragma_table_xinfo(?, 'main') WHERE pk ORDER BY pk")?;
        let watched = |(table_id, name): (i64, String)| {
            let key_columns = select.query_map([&name], |row| row.get(0))?.collect::<Result<_, _>>()?;
            Ok(Watched { table_id, name, key_columns })
        };
        let tables = guards::guarded_tables(connection)?.into_iter().map(watched).collect::<Result<_>>()?;
        Ok(Some(Known { tables, version }))
    }
}
