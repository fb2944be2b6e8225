//! Sets the writer up for a large round.

use rusqlite::Connection;

use crate::error::Result;
use crate::storage::file;

pub const LEAST_ENTRIES: u64 = 2000;

/// While it lives, a commit leaves its checkpoint for later, so that the round is announced sooner.
pub struct BulkMode<'a> {
    connection: &'a Connection,
    checkpoint_pages: i64,
}

impl<'a> BulkMode<'a> {
    pub fn enter(connection: &'a Connection) -> Result<Self> {
        let mode =
            Self { connection, checkpoint_pages: file::number(connection, "PRAGMA wal_autocheckpoint")? };
        connection.pragma_update(None, "wal_autocheckpoint", 0)?;
        Ok(mode)
    }
}

impl Drop for BulkMode<'_> {
    fn drop(&mut self) {
        let connection = self.connection;
        let checkpointed = connection
            .pragma_update(None, "wal_autocheckpoint", self.checkpoint_pages)
            .and_then(|()| connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)"));
        if let Err(error) = checkpointed {
            tracing::warn!(%error, "cannot checkpoint after a round");
        }
    }
}
