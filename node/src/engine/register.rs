//! Makes a table replicate.

use rusqlite::{Connection, OptionalExtension};

use super::database::LocalDb;
use super::error::{Error, Result};
use super::storage::capture;
use super::storage::catalog::Catalog;
use super::storage::parked::LiveRows;
use super::storage::records::Cursor;
use super::storage::table::Table;

impl LocalDb {
    /// Makes `table` replicate from now on, with the rows that it already has. The file remembers this, so
    /// a repeated call changes nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] for a table that could not converge: one with no explicit primary key, with a key
    /// that is the rowid, nullable or collated, with another UNIQUE index or a foreign key, or a virtual one.
    /// [`Error::Damaged`] for a registered table that was rebuilt or dropped from outside.
    pub fn register(&self, table: &str) -> Result<()> {
        let name = table.to_ascii_lowercase();
        self.write(|transaction| {
            let added =
                transaction.execute("INSERT OR IGNORE INTO localdb_tables (name) VALUES (?)", [&name])?;
            if added == 0 {
                return Catalog::load(transaction)?
                    .damage_to(&name)
                    .map_or(Ok(()), |it| Err(Error::Damaged(it)));
            }
            start_capture(transaction, &Table::inspect(transaction, transaction.last_insert_rowid(), &name)?)
        })
    }

    /// Resumes replication of a registered table that was rebuilt from outside. Nobody knows what changed
    /// meanwhile, so every row counts as written now, and wins over the peer's copy.
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`] if a row is gone. Its absence is never taken for a delete: put it back first.
    pub fn recapture(&self, table: &str) -> Result<()> {
        let name = table.to_ascii_lowercase();
        self.shared.tidy(&*self.shared.exclusive()?)?;
        self.write(|transaction| {
            let id = transaction
                .query_one("SELECT id FROM localdb_tables WHERE name = ?", [&name], |row| row.get(0))
                .optional()?
                .ok_or_else(|| Error::unregistered(table))?;
            let table = Table::inspect(transaction, id, &name)?;
            let (mut records, mut rows) = (Cursor::new(transaction, id), LiveRows::new(transaction, &table)?);
            while let Some((row, record)) = records.next()? {
                if record.is_live() && !rows.read(&row, &mut Vec::new())? {
                    return Err(Error::Damaged(format!("table {name:?} lacks rows that were never deleted")));
                }
            }
            start_capture(transaction, &table)
        })
    }
}

fn start_capture(transaction: &Connection, table: &Table) -> Result<()> {
    capture::install_triggers(transaction, table)?;
    capture::backfill(transaction, table)
}
