//! Reads records in key order.

use rusqlite::Connection;

use super::block::{Block, Packed};
use super::{Record, RowId, RowRef};
use crate::engine::error::{Error, Result};

/// Walks one table's records. It reads a block at a time and holds no statement open, so the records before
/// the last one that it has looked at may be changed meanwhile.
pub struct Cursor<'a> {
    connection: &'a Connection,
    block: Block,
    offset: usize,
    ended: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(connection: &'a Connection, table_id: i64) -> Self {
        Self::from(connection, RowId { table_id, key: &[] })
    }

    /// Begins with the block in whose range the key lies.
    fn from(connection: &'a Connection, row: RowRef<'_>) -> Self {
        let block = Block { table_id: row.table_id, below: row.key.to_vec(), records: Vec::new() };
        Self { connection, block, offset: 0, ended: false }
    }

    pub fn next(&mut self) -> Result<Option<(RowRef<'_>, Record)>> {
        self.next_if(|_| true)
    }

    pub fn next_if(&mut self, wanted: impl FnOnce(&[u8]) -> bool) -> Result<Option<(RowRef<'_>, Record)>> {
        let table_id = self.block.table_id;
        Ok(self.next_packed(wanted)?.map(|next| (RowId { table_id, key: next.key }, next.record())))
    }

    fn next_packed(&mut self, wanted: impl FnOnce(&[u8]) -> bool) -> Result<Option<Packed<'_>>> {
        while self.offset == self.block.records.len() {
            if self.ended {
                return Ok(None);
            }
            match Block::find(
                self.connection,
                RowId { table_id: self.block.table_id, key: &self.block.below },
            )? {
                Some(next) => (self.block, self.offset) = (in_order(next)?, 0),
                None => self.ended = true,
            }
        }
        let next = Packed::first_of(&self.block.records[self.offset..])?;
        Ok(wanted(next.key).then(|| {
            self.offset += next.bytes();
            next
        }))
    }
}

fn in_order(block: Block) -> Result<Block> {
    let mut previous = &[][..];
    for record in Packed::all_of(&block.records) {
        let key = record?.1.key;
        if key <= previous || key >= &block.below[..] {
            return Err(Error::corrupt("records are out of order"));
        }
        previous = key;
    }
    Ok(block)
}

pub struct Tombstone {
    pub row: RowId,
    pub record: Record,
    /// Microseconds on this node's wall clock.
    pub stored_at: i64,
}

/// Up to `limit` tombstones past `after`, in key order, of those whose time of storing is `wanted`.
pub fn tombstones(
    connection: &Connection,
    after: &RowId,
    wanted: impl Fn(i64) -> bool,
    limit: usize,
) -> Result<Vec<Tombstone>> {
    let mut found = Vec::new();
    for table_id in table_ids(connection)?.into_iter().filter(|&id| id >= after.table_id) {
        let start = after.borrowed().max(RowId { table_id, key: &[] });
        let mut records = Cursor::from(connection, start);
        while found.len() < limit
            && let Some(next) = records.next_packed(|_| true)?
        {
            if let Some(stored_at) = next.deleted_at().filter(|&at| wanted(at) && next.key > start.key) {
                let row = RowId { table_id, key: next.key.to_vec() };
                found.push(Tombstone { row, record: next.record(), stored_at });
            }
        }
    }
    Ok(found)
}

/// Reads every record, and so also finds a damaged block.
pub fn count(connection: &Connection) -> Result<u64> {
    let mut count = 0;
    for table_id in table_ids(connection)? {
        let mut records = Cursor::new(connection, table_id);
        while records.next_packed(|_| true)?.is_some() {
            count += 1;
        }
    }
    Ok(count)
}

fn table_ids(connection: &Connection) -> Result<Vec<i64>> {
    let mut select = connection.prepare_cached("SELECT id FROM localdb_tables ORDER BY id")?;
    Ok(select.query_map((), |row| row.get(0))?.collect::<Result<_, _>>()?)
}
