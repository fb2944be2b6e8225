//! Writes the peer's rows into their tables, and parks those that a table will not take.

use std::collections::BTreeMap;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode};

use crate::database::LocalDb;
use crate::error::{Error, Result};
use crate::storage::capture::Capture;
use crate::storage::catalog::Catalog;
use crate::storage::parked::{self, LiveRows};
use crate::storage::records::{RowId, RowRef};
use crate::storage::{file, quarantine};
use crate::value;
use crate::writer::Writer;

pub struct RowWriter<'a> {
    pub connection: &'a Connection,
    pub catalog: &'a Catalog,
    pub now_micros: i64,
    capture: &'a Capture,
    /// By the table's place in the schema.
    tables: Vec<LiveRows<'a>>,
    any_parked: bool,
    /// Rows whose refusal spoiled an earlier try, each with the reason.
    refused: &'a mut BTreeMap<RowId, String>,
}

/// Runs `work` in a transaction, as often as it takes to get past the rows that are refused.
///
/// Refusals are rare and a savepoint for each row is not free, so the first try goes without. A refusal can
/// leave half of a trigger's work behind, so it spoils that try, and the next one uses savepoints. Even so, a
/// trigger can roll the whole transaction back. That try then goes on only to find any more such rows, and
/// the next parks them all unasked.
pub fn write_or_park<T>(
    writer: &Writer,
    catalog: &Catalog,
    now_micros: i64,
    mut work: impl FnMut(&mut RowWriter<'_>) -> Result<T>,
) -> Result<T> {
    let mut refused = BTreeMap::new();
    loop {
        let refused_before = refused.len();
        let result = writer.transact(|connection| {
            let value = work(&mut RowWriter {
                connection,
                catalog,
                now_micros,
                capture: &writer.capture,
                tables: catalog
                    .tables
                    .iter()
                    .map(|table| LiveRows::new(connection, table))
                    .collect::<Result<_>>()?,
                any_parked: parked::any(connection)?,
                refused: &mut refused,
            })?;
            if refused.len() == refused_before { Ok(value) } else { Err(Error::RolledBack) }
        });
        if refused.len() == refused_before {
            return result;
        }
    }
}

impl RowWriter<'_> {
    /// Stores the row, or with `None` deletes it. Says whether the table took that.
    pub fn write(&mut self, place: usize, row: RowRef<'_>, values: Option<&[ValueRef<'_>]>) -> Result<bool> {
        let refusal = match self.refused_earlier(row) {
            Some(reason) => Some(reason),
            None => self.write_undoably(place, row, values)?,
        };
        let Some(reason) = refusal else { return Ok(true) };
        parked::park(self.connection, (&self.catalog.tables[place], row), values, &reason, self.now_micros)?;
        self.any_parked = true;
        Ok(false)
    }

    /// Says whether a change to this row was parked.
    pub fn unpark(&self, row: RowRef<'_>) -> Result<bool> {
        Ok(self.any_parked && parked::discard(self.connection, row)?)
    }

    pub fn quarantine(&mut self, place: usize, row: RowRef<'_>) -> Result<()> {
        let mut values = Vec::new();
        if self.tables[place].read(row, &mut values)? {
            quarantine::keep(self.connection, &self.catalog.tables[place], &values, self.now_micros)?;
        }
        Ok(())
    }

    fn refused_earlier(&self, row: RowRef<'_>) -> Option<String> {
        if self.refused.is_empty() { None } else { self.refused.get(&row.owned()).cloned() }
    }

    fn write_undoably(
        &mut self,
        place: usize,
        row: RowRef<'_>,
        values: Option<&[ValueRef<'_>]>,
    ) -> Result<Option<String>> {
        let with_savepoint = !self.refused.is_empty();
        if with_savepoint {
            file::run(self.connection, "SAVEPOINT localdb_row")?;
        }
        let refusal = self.refusal(place, row, values)?;
        if let Some(reason) = &refusal {
            if self.capture.transaction.is_lost(self.connection) {
                self.refused.insert(row.owned(), reason.clone());
                return self.capture.begin(self.connection).map(|()| refusal);
            }
            if !with_savepoint {
                self.refused.insert(row.owned(), reason.clone());
                return Err(Error::RolledBack);
            }
            file::run(self.connection, "ROLLBACK TO localdb_row")?;
        }
        if with_savepoint {
            file::run(self.connection, "RELEASE localdb_row")?;
        }
        Ok(refusal)
    }

    /// Tries the write. What is the row's fault comes back as a reason; a busy, full or failing disk is not.
    fn refusal(
        &mut self,
        place: usize,
        row: RowRef<'_>,
        values: Option<&[ValueRef<'_>]>,
    ) -> Result<Option<String>> {
        use ErrorCode::{ConstraintViolation, TooBig, TypeMismatch, Unknown};
        let written = self.tables[place].in_table.write(row.key, values);
        match (written, self.capture.take_rows_touched()) {
            (Ok(true), _) if file::breaks_deferred_key(self.connection) => {
                Ok(Some("a deferred FOREIGN KEY constraint failed".to_owned()))
            }
            (Ok(true), 0 | 1) => Ok(None),
            (Ok(true), _) => Ok(Some(
                "a trigger wrote to a replicated table; give that trigger WHEN localdb_is_local_write()"
                    .to_owned(),
            )),
            (Ok(false), _) => Ok(Some("a trigger or a conflict clause ignored the change".to_owned())),
            (Err(error), _) => match error.sqlite_code() {
                Some(ConstraintViolation | TooBig | TypeMismatch | Unknown) => Ok(Some(error.to_string())),
                _ => Err(error),
            },
        }
    }
}

impl LocalDb {
    /// Tries the parked changes again, and returns how many of them went in.
    pub fn retry_parked(&self) -> Result<u64> {
        let db = &self.shared;
        let writer = db.exclusive()?;
        // The fold discards what a local write has replaced since.
        db.tidy(&writer)?;
        let catalog = db.state.lock().catalog.clone();
        let (applied, parked_rows) =
            write_or_park(&writer, &catalog, db.options.clock.now_micros(), |rows| {
                let (mut applied, mut encoded) = (0, Vec::new());
                for row in parked::ids(rows.connection)? {
                    let (place, table) = catalog.by_id(row.table_id)?;
                    let live = parked::read(rows.connection, table, row.borrowed(), &mut encoded)?;
                    let values = live.then(|| value::decode(&encoded)).transpose()?;
                    if rows.write(place, row.borrowed(), values.as_deref())? {
                        rows.unpark(row.borrowed())?;
                        applied += 1;
                    }
                }
                Ok((applied, parked::count(rows.connection)?))
            })?;
        db.state.lock().parked_rows = parked_rows;
        db.changes.send_modify(|changes| changes.rounds += u64::from(applied > 0));
        Ok(applied)
    }
}
