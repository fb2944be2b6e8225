//! Sets the writer up for a large round, which repays the statements that have to be prepared again.

use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER;

use crate::engine::error::Result;
use crate::engine::storage::catalog::Catalog;
use crate::engine::storage::{capture, file};

pub const LEAST_ENTRIES: u64 = 2000;

/// While it lives, a commit leaves its checkpoint for later, so that the round is announced sooner.
///
/// Any trigger makes SQLite copy aside each page that a statement changes. The capture triggers log nothing of
/// a round, so where there are no others, triggers are off too.
pub struct BulkMode<'a> {
    connection: &'a Connection,
    checkpoint_pages: i64,
}

impl<'a> BulkMode<'a> {
    pub fn enter(connection: &'a Connection, catalog: &Catalog) -> Result<Self> {
        let mode =
            Self { connection, checkpoint_pages: file::number(connection, "PRAGMA wal_autocheckpoint")? };
        connection.pragma_update(None, "wal_autocheckpoint", 0)?;
        let triggers_matter = capture::has_other_triggers(connection, catalog.tables.len())?;
        connection.set_db_config(SQLITE_DBCONFIG_ENABLE_TRIGGER, triggers_matter)?;
        Ok(mode)
    }
}

impl Drop for BulkMode<'_> {
    fn drop(&mut self) {
        let connection = self.connection;
        connection.set_db_config(SQLITE_DBCONFIG_ENABLE_TRIGGER, true).expect("this only sets a flag");
        let checkpointed = connection
            .pragma_update(None, "wal_autocheckpoint", self.checkpoint_pages)
            .and_then(|()| connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)"));
        if let Err(error) = checkpointed {
            tracing::warn!(%error, "cannot checkpoint after a round");
        }
    }
}
