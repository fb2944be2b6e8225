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

const TURNS: usize = 10;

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
    fn change(&self, change: Change, rows: &[Row]) -> Result<Cost>
    where
        Self: Sized,
    {
        Ok(change_in_turns(change, &[(self, rows)])?[0])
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

/// Makes the change in bulk in each file, and then checks it. The files take turns at a tenth of their rows, so
/// that a slow spell of the machine falls on all alike.
pub fn change_in_turns(change: Change, jobs: &[(&dyn Embedded, &[Row])]) -> Result<Vec<Cost>> {
    let mut costs = vec![Cost::default(); jobs.len()];
    for turn in 0..TURNS {
        for (&(peer, rows), cost) in jobs.iter().zip(&mut costs) {
            let transactions = rows.chunks(ROWS_PER_TRANSACTION);
            let per_turn = transactions.len().div_ceil(TURNS);
            *cost += meter::cost(|| {
                for chunk in transactions.skip(turn * per_turn).take(per_turn) {
                    peer.transact(&|connection| change.make(connection, chunk))?;
                }
                if turn + 1 == TURNS { peer.finish_deferred_work() } else { Ok(()) }
            })?;
        }
    }
    jobs.iter().try_for_each(|(peer, rows)| peer.check(change, rows))?;
    Ok(costs)
}
