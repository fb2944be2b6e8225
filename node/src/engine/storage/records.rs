//! The record of each row's last write.

use std::collections::VecDeque;
use std::sync::LazyLock;

use rusqlite::types::Value;
use rusqlite::types::ValueRef::{Blob, Integer, Null};
use rusqlite::{CachedStatement, Connection, OptionalExtension, Row, Statement, params_from_iter};

use super::file;
use crate::engine::error::Result;
use crate::engine::stamp::Stamp;
use crate::engine::value;

const PAGE_RECORDS: usize = 1024;
const RECORDS_PER_STATEMENT: usize = 64;
const REPLACE: &str = "INSERT OR REPLACE INTO localdb_records VALUES (?, ?, ?, ?, ?)";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId {
    pub table_id: i64,
    pub key: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub stamp: Stamp,
    pub deleted: bool,
}

/// An entry of the oplog: the record that a local write gave a row.
pub struct Change {
    pub row: RowId,
    pub position: i64,
    pub record: Record,
}

impl Change {
    fn parts(&self) -> (&RowId, Record) {
        (&self.row, self.record)
    }
}

impl RowId {
    pub fn new(table_id: i64, key: &[Value]) -> Self {
        Self { table_id, key: value::key(key.iter().map(Into::into)) }
    }

    /// Reads the first two columns, `table_id, key`.
    pub fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self { table_id: row.get(0)?, key: row.get(1)? })
    }

    pub fn params(&self) -> (i64, &[u8]) {
        (self.table_id, &self.key)
    }
}

impl Record {
    /// Reads the columns `hlc, epoch, deleted`, starting at `first`.
    pub fn from_row(row: &Row<'_>, first: usize) -> rusqlite::Result<Self> {
        Ok(Self { stamp: Stamp::from_row(row, first)?, deleted: row.get(first + 2)? })
    }

    pub fn is_live(self) -> bool {
        !self.deleted
    }
}

/// The statements on single records, prepared once for many rows.
pub struct Records<'a> {
    select: CachedStatement<'a>,
    replace: CachedStatement<'a>,
    delete: CachedStatement<'a>,
}

impl<'a> Records<'a> {
    pub fn prepare(connection: &'a Connection) -> Result<Self> {
        Ok(Self {
            select: connection.prepare_cached(
                "SELECT hlc, epoch, deleted_at IS NOT NULL FROM localdb_records WHERE table_id = ? AND key = ?",
            )?,
            replace: connection.prepare_cached(REPLACE)?,
            delete: connection.prepare_cached("DELETE FROM localdb_records WHERE table_id = ? AND key = ?")?,
        })
    }

    pub fn get(&mut self, row: &RowId) -> Result<Option<Record>> {
        Ok(self.select.query_row(row.params(), |found| Record::from_row(found, 0)).optional()?)
    }

    pub fn put(&mut self, row: &RowId, record: Record, now_micros: i64) -> Result<()> {
        replace_with(&mut self.replace, [(row, record)], now_micros)
    }

    pub fn remove(&mut self, row: &RowId) -> Result<()> {
        self.delete.execute(row.params())?;
        Ok(())
    }
}

/// [`Records::put`] for each, many to a statement, which takes a third off the time.
pub fn put_all(connection: &Connection, changes: &[Change], now_micros: i64) -> Result<()> {
    static REPLACE_MANY: LazyLock<String> =
        LazyLock::new(|| REPLACE.to_owned() + &", (?, ?, ?, ?, ?)".repeat(RECORDS_PER_STATEMENT - 1));
    let (many, rest) = changes.as_chunks::<RECORDS_PER_STATEMENT>();
    for batch in many {
        replace_with(
            &mut *connection.prepare_cached(&REPLACE_MANY)?,
            batch.iter().map(Change::parts),
            now_micros,
        )?;
    }
    let mut replace = connection.prepare_cached(REPLACE)?;
    rest.iter().try_for_each(|change| replace_with(&mut replace, [change.parts()], now_micros))
}

fn replace_with<'a>(
    statement: &mut Statement<'_>,
    records: impl IntoIterator<Item = (&'a RowId, Record)>,
    now_micros: i64,
) -> Result<()> {
    let values = records.into_iter().flat_map(|(row, Record { stamp, deleted })| {
        let deleted_at = if deleted { Integer(now_micros) } else { Null };
        [Integer(row.table_id), Blob(&row.key), Integer(stamp.hlc), Integer(stamp.epoch.0), deleted_at]
    });
    statement.execute(params_from_iter(values))?;
    Ok(())
}

/// Walks one table's records in key order. It reads a page at a time and holds no statement open, so the
/// records behind it may be changed meanwhile.
pub struct Cursor<'a> {
    connection: &'a Connection,
    /// The last row read from the file, or `None` once there are no more.
    read_through: Option<RowId>,
    page: VecDeque<(RowId, Record)>,
}

impl<'a> Cursor<'a> {
    pub fn new(connection: &'a Connection, table_id: i64) -> Self {
        Self { connection, read_through: Some(RowId { table_id, key: Vec::new() }), page: VecDeque::new() }
    }

    pub fn next(&mut self) -> Result<Option<(RowId, Record)>> {
        self.next_if(|_| true)
    }

    pub fn next_if(&mut self, wanted: impl FnOnce(&RowId) -> bool) -> Result<Option<(RowId, Record)>> {
        if self.page.is_empty()
            && let Some(after) = self.read_through.take()
        {
            let mut select = self.connection.prepare_cached(
                "SELECT table_id, key, hlc, epoch, deleted_at IS NOT NULL FROM localdb_records
                 WHERE table_id = ? AND key > ? ORDER BY key",
            )?;
            self.page =
                select.query_map(after.params(), identified)?.take(PAGE_RECORDS).collect::<Result<_, _>>()?;
            self.read_through = self.page.get(PAGE_RECORDS - 1).map(|(row, _)| row.clone());
        }
        Ok(self.page.pop_front_if(|(row, _)| wanted(row)))
    }
}

/// Up to `limit` tombstones past `after` that were stored before the given time, in key order.
pub fn old_tombstones(
    connection: &Connection,
    after: &RowId,
    before_micros: i64,
    limit: usize,
) -> Result<Vec<(RowId, Record)>> {
    let mut select = connection.prepare_cached(
        "SELECT table_id, key, hlc, epoch, 1 FROM localdb_records
         WHERE (table_id, key) > (?, ?) AND deleted_at < ? ORDER BY table_id, key",
    )?;
    let found = select.query_map((after.table_id, &after.key, before_micros), identified)?;
    Ok(found.take(limit).collect::<Result<_, _>>()?)
}

pub fn has_tombstone_after(connection: &Connection, after_micros: i64) -> Result<bool> {
    Ok(connection
        .prepare_cached("SELECT 1 FROM localdb_records WHERE deleted_at > ?")?
        .exists([after_micros])?)
}

pub fn redate_tombstones(connection: &Connection, after_micros: i64, to_micros: i64) -> Result<()> {
    let redate = "UPDATE localdb_records SET deleted_at = ? WHERE deleted_at > ?";
    connection.prepare_cached(redate)?.execute((to_micros, after_micros))?;
    Ok(())
}

pub fn count(connection: &Connection) -> Result<u64> {
    Ok(file::number(connection, "SELECT count(*) FROM localdb_records")?.unsigned_abs())
}

fn identified(row: &Row<'_>) -> rusqlite::Result<(RowId, Record)> {
    Ok((RowId::from_row(row)?, Record::from_row(row, 2)?))
}
