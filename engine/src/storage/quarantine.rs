//! Copies of rows that a round removed with no tombstone, in case that was the work of a fault.

use jiff::Timestamp;
use rusqlite::Connection;
use rusqlite::types::Value;

use super::file;
use super::table::Table;
use crate::error::Result;
use crate::value;

/// Past either limit the oldest copies go. The newest always stays.
const MAX_ROWS: i64 = 10_000;
const MAX_BYTES: i64 = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct QuarantinedRow {
    pub table: String,
    /// Each column's name and value.
    pub values: Vec<(String, Value)>,
    pub removed_at: Timestamp,
}

pub fn keep(connection: &Connection, table: &Table, row: &[u8], now_micros: i64) -> Result<()> {
    let earlier_bytes = file::number(
        connection,
        "SELECT coalesce((SELECT through FROM localdb_quarantine ORDER BY id DESC LIMIT 1), 0)",
    )?;
    let through = earlier_bytes + row.len() as i64;
    connection.prepare_cached("INSERT INTO localdb_quarantine VALUES (NULL, ?, ?, ?, ?, ?)")?.execute((
        table.name(),
        now_micros,
        through,
        table.encoded_column_names(),
        row,
    ))?;
    connection
        .prepare_cached(
            "DELETE FROM localdb_quarantine
             WHERE id < (SELECT id FROM localdb_quarantine WHERE id > ? AND through > ? ORDER BY id LIMIT 1)",
        )?
        .execute((connection.last_insert_rowid() - MAX_ROWS, through - MAX_BYTES))?;
    Ok(())
}

pub fn count(connection: &Connection) -> Result<u64> {
    // Ids are dense, and each of these two is one step down the tree.
    let sql = "SELECT coalesce(
        (SELECT max(id) FROM localdb_quarantine) - (SELECT min(id) FROM localdb_quarantine) + 1, 0)";
    Ok(file::number(connection, sql)?.unsigned_abs())
}

pub fn list(connection: &Connection) -> Result<Vec<QuarantinedRow>> {
    let mut select = connection
        .prepare_cached("SELECT table_name, removed_at, columns, row FROM localdb_quarantine ORDER BY id")?;
    let rows = select.query_and_then((), |row| {
        let (table, removed_at, names, values) = <(String, i64, Vec<u8>, Vec<u8>)>::try_from(row)?;
        let names =
            value::decode(&names)?.into_iter().map(|name| name.as_str().unwrap_or_default().to_owned());
        Ok(QuarantinedRow {
            table,
            values: names.zip(value::decode_owned(&values)?).collect(),
            removed_at: Timestamp::from_microsecond(removed_at).unwrap_or_default(),
        })
    })?;
    rows.collect()
}
