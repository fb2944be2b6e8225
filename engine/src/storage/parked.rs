//! The peer's changes that a table would not take.
//!
//! To skip one would tell the peer that its row had been deleted. So the record is stored as usual, and the
//! row is kept here in the table's stead: it is served and digested from here until the record is replaced.

use jiff::Timestamp;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, OptionalExtension};

use super::file;
use super::records::{RowId, RowRef};
use super::table::{Rows, Table};
use crate::error::Result;
use crate::value;

#[derive(Clone, Debug, PartialEq)]
pub struct ParkedRow {
    pub table: String,
    pub key: Vec<Value>,
    /// Whether the change is a delete.
    pub deleted: bool,
    pub error: String,
    pub parked_at: Timestamp,
}

/// Reads what a live record stands for: its parked row if it has one, and otherwise the table's.
pub struct LiveRows<'a> {
    connection: &'a Connection,
    table: &'a Table,
    pub in_table: Rows<'a>,
    any_parked: bool,
}

impl<'a> LiveRows<'a> {
    pub fn new(connection: &'a Connection, table: &'a Table) -> Result<Self> {
        Ok(Self { connection, table, in_table: table.rows(connection), any_parked: any(connection)? })
    }

    /// Encodes the row into `out`, and says whether there is one.
    pub fn read(&mut self, row: RowRef<'_>, out: &mut Vec<u8>) -> Result<bool> {
        if self.any_parked && read(self.connection, self.table, row, out)? {
            return Ok(true);
        }
        self.in_table.read(row.key, out)
    }
}

/// Parks `values` as the row, or with `None` its deletion.
pub fn park(
    connection: &Connection,
    (table, row): (&Table, RowRef<'_>),
    values: Option<&[ValueRef<'_>]>,
    error: &str,
    now_micros: i64,
) -> Result<()> {
    let encoded = values.map(|values| {
        let mut out = Vec::new();
        values.iter().for_each(|&value| value::push(&mut out, value));
        out
    });
    let mut replace =
        connection.prepare_cached("INSERT OR REPLACE INTO localdb_parked VALUES (?, ?, ?, ?, ?, ?)")?;
    replace.execute((row.table_id, row.key, table.encoded_column_names(), encoded, error, now_micros))?;
    Ok(())
}

/// Says whether there was anything to discard.
pub fn discard(connection: &Connection, row: RowRef<'_>) -> Result<bool> {
    let mut delete =
        connection.prepare_cached("DELETE FROM localdb_parked WHERE table_id = ? AND key = ?")?;
    Ok(delete.execute(row.params())? > 0)
}

/// Encodes a parked row into `out`, in the columns that the table has now. False for a parked delete too.
pub fn read(connection: &Connection, table: &Table, row: RowRef<'_>, out: &mut Vec<u8>) -> Result<bool> {
    let mut select = connection.prepare_cached(
        "SELECT columns, row FROM localdb_parked WHERE table_id = ? AND key = ? AND row NOTNULL",
    )?;
    let stored = select.query_one(row.params(), |found| <(Vec<u8>, Vec<u8>)>::try_from(found)).optional()?;
    let Some((names, values)) = stored else { return Ok(false) };
    let (names, values) = (value::decode(&names)?, value::decode(&values)?);
    out.clear();
    for column in &table.schema.columns {
        match names.iter().zip(&values).find(|(name, _)| **name == ValueRef::from(column.name.as_str())) {
            Some((_, &stored)) => value::push(out, stored),
            None => table.push_default(connection, column, out)?,
        }
    }
    Ok(true)
}

pub fn any(connection: &Connection) -> Result<bool> {
    Ok(file::number(connection, "SELECT EXISTS (SELECT 1 FROM localdb_parked)")? == 1)
}

pub fn count(connection: &Connection) -> Result<u64> {
    Ok(file::number(connection, "SELECT count(*) FROM localdb_parked")?.unsigned_abs())
}

pub fn ids(connection: &Connection) -> Result<Vec<RowId>> {
    let mut select =
        connection.prepare_cached("SELECT table_id, key FROM localdb_parked ORDER BY table_id, key")?;
    Ok(select.query_map((), RowId::from_row)?.collect::<Result<_, _>>()?)
}

pub fn list(connection: &Connection) -> Result<Vec<ParkedRow>> {
    let mut select = connection.prepare_cached(
        "SELECT name, key, row ISNULL, error, parked_at FROM localdb_parked JOIN localdb_tables ON id = table_id
         ORDER BY parked_at, name, key",
    )?;
    let rows = select.query_and_then((), |row| {
        Ok(ParkedRow {
            table: row.get(0)?,
            key: value::decode_owned(&row.get::<_, Vec<u8>>(1)?)?,
            deleted: row.get(2)?,
            error: row.get(3)?,
            parked_at: Timestamp::from_microsecond(row.get(4)?).unwrap_or_default(),
        })
    })?;
    rows.collect()
}
