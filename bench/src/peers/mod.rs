//! The databases that are measured, LocalDb's library among them.

pub mod cr_sqlite;
pub mod library;
pub mod postgres;
pub mod sqlite;

use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;

use crate::meter::{self, Cost};
use crate::workload::{Change, ROWS_PER_TRANSACTION, Row};

/// A SQLite file with the workload's table.
pub trait Embedded {
    fn name(&self) -> &'static str;
    fn path(&self) -> &Path;
    fn transact(&self, work: &dyn Fn(&Connection) -> Result<()>) -> Result<()>;
    fn read(&self, work: &dyn Fn(&Connection) -> Result<()>) -> Result<()>;

    /// Does whatever the writes so far have put off, but for the last checkpoint.
    fn finish_deferred_work(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the change in bulk, and then checks it.
    fn change(&self, change: Change, rows: &[Row]) -> Result<Cost> {
        let cost = meter::cost(|| {
            for chunk in rows.chunks(ROWS_PER_TRANSACTION) {
                self.transact(&|connection| change.make(connection, chunk))?;
            }
            self.finish_deferred_work()
        })?;
        self.check(change, rows).map(|()| cost)
    }

    fn check(&self, change: Change, rows: &[Row]) -> Result<()> {
        self.read(&|connection| change.check(connection, rows))
    }

    /// Free pages included, and with the log folded in.
    fn file_bytes(&self) -> Result<f64> {
        let connection = Connection::open(self.path())?;
        connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        Ok(self.path().metadata()?.len() as f64)
    }
}
