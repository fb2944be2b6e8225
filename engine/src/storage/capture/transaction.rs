//! Keeps the ends of a transaction in the engine's hands, whatever SQL a caller runs in it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rusqlite::Connection;

use crate::error::Result;
use crate::storage::file;

#[derive(Default)]
pub struct Transaction {
    may_commit: AtomicBool,
    rolled_back: AtomicBool,
}

impl Transaction {
    pub(super) fn attach(connection: &mut Connection) -> Result<Arc<Self>> {
        let transaction = Arc::new(Self::default());
        // A commit that is not the engine's would put rows on disk that `seen` knows nothing of.
        let shared = transaction.clone();
        connection.commit_hook(Some(move || !shared.may_commit.load(Relaxed)))?;
        let shared = transaction.clone();
        connection.rollback_hook(Some(move || shared.rolled_back.store(true, Relaxed)))?;
        Ok(transaction)
    }

    pub(super) fn begin(&self, connection: &Connection) -> Result<()> {
        file::run(connection, "BEGIN IMMEDIATE")?;
        self.rolled_back.store(false, Relaxed);
        Ok(())
    }

    pub fn commit(&self, connection: &Connection) -> Result<()> {
        self.may_commit.store(true, Relaxed);
        let committed = file::run(connection, "COMMIT");
        self.may_commit.store(false, Relaxed);
        committed
    }

    /// Whether it has been ended by an error or by the caller's SQL.
    pub fn is_lost(&self, connection: &Connection) -> bool {
        self.rolled_back.load(Relaxed) || connection.is_autocommit()
    }
}
