//! The record of each row's last write.

mod block;
mod cursor;
mod survey;

use rusqlite::types::Value;
use rusqlite::{Connection, Row};

use self::block::{Block, RecordItem};
pub use self::cursor::Cursor;
pub use self::survey::{Tombstone, count, tombstones};
use super::packed::BLOB_BYTES;
use crate::error::Result;
use crate::stamp::Stamp;
use crate::value;

/// A block that grows past this is stored, so that memory stays flat and an insert moves few bytes.
const MAX_OPEN_BYTES: usize = 16 * BLOB_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId<Key = Vec<u8>> {
    pub table_id: i64,
    pub key: Key,
}

pub type RowRef<'a> = RowId<&'a [u8]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub stamp: Stamp,
    pub deleted: bool,
}

impl RowId {
    pub fn new(table_id: i64, key: &[Value]) -> Self {
        Self { table_id, key: value::key(key.iter().map(Into::into)) }
    }

    /// Reads the first two columns, `table_id, key`.
    pub fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self { table_id: row.get(0)?, key: row.get(1)? })
    }

    pub fn borrowed(&self) -> RowRef<'_> {
        RowId { table_id: self.table_id, key: &self.key }
    }
}

impl<'a> RowRef<'a> {
    pub fn owned(self) -> RowId {
        RowId { table_id: self.table_id, key: self.key.to_vec() }
    }

    pub fn params(self) -> (i64, &'a [u8]) {
        (self.table_id, self.key)
    }
}

impl Record {
    pub fn is_live(self) -> bool {
        !self.deleted
    }
}

/// Looks records up. It keeps the last block open, so keys in rising order cost one read for many.
pub struct Records<'a> {
    connection: &'a Connection,
    open: Option<OpenBlock>,
}

/// Changes records; see [`edit`].
pub struct Editor<'a> {
    records: Records<'a>,
    now_micros: i64,
}

struct OpenBlock {
    block: Block,
    /// The last key looked for, and the offset at which its record is or would be.
    sought: Vec<u8>,
    offset: usize,
    changed: bool,
}

/// Lets `work` change records. A tombstone is dated `now_micros`.
pub fn edit<'a, T>(
    connection: &'a Connection,
    now_micros: i64,
    work: impl FnOnce(&mut Editor<'a>) -> Result<T>,
) -> Result<T> {
    let mut editor = Editor { records: Records::new(connection), now_micros };
    let value = work(&mut editor)?;
    editor.records.close_block()?;
    Ok(value)
}

impl<'a> Records<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self { connection, open: None }
    }

    pub fn get(&mut self, row: RowRef<'_>) -> Result<Option<Record>> {
        Ok(self.block_of(row)?.seek(row.key)?.map(|found| found.record()))
    }

    fn block_of(&mut self, row: RowRef<'_>) -> Result<&mut OpenBlock> {
        if !self.open.as_ref().is_some_and(|open| open.goes_on_to(row)) {
            self.close_block()?;
        }
        Ok(match &mut self.open {
            Some(open) => open,
            closed => {
                let block =
                    Block::find(self.connection, row)?.unwrap_or_else(|| Block::new_last(row.table_id));
                closed.insert(OpenBlock { block, sought: Vec::new(), offset: 0, changed: false })
            }
        })
    }

    fn close_block(&mut self) -> Result<()> {
        self.open.take().filter(|open| open.changed).map_or(Ok(()), |open| open.block.store(self.connection))
    }
}

impl Editor<'_> {
    pub fn get(&mut self, row: RowRef<'_>) -> Result<Option<Record>> {
        self.records.get(row)
    }

    pub fn put(&mut self, row: RowRef<'_>, record: Record) -> Result<()> {
        let open = self.records.block_of(row)?;
        let (is_new, item) =
            (open.seek(row.key)?.is_none(), RecordItem::new(row.key, record, self.now_micros));
        if is_new {
            item.insert(&mut open.block.records, open.offset);
        } else {
            item.overwrite(&mut open.block.records[open.offset..]);
        }
        open.changed = true;
        Ok(())
    }

    pub fn remove(&mut self, row: RowRef<'_>) -> Result<()> {
        let open = self.records.block_of(row)?;
        if let Some(bytes) = open.seek(row.key)?.map(|found| found.bytes()) {
            open.block.records.drain(open.offset..open.offset + bytes);
            open.changed = true;
        }
        Ok(())
    }
}

impl OpenBlock {
    fn goes_on_to(&self, row: RowRef<'_>) -> bool {
        self.block.table_id == row.table_id
            && (&self.sought[..]..&self.block.below[..]).contains(&row.key)
            && self.block.records.len() <= MAX_OPEN_BYTES
    }

    fn seek(&mut self, key: &[u8]) -> Result<Option<RecordItem<'_>>> {
        key.clone_into(&mut self.sought);
        while self.offset < self.block.records.len() {
            let record = RecordItem::first_of(&self.block.records[self.offset..])?;
            let order = record.key.cmp(key);
            if order.is_ge() {
                return Ok(order.is_eq().then_some(record));
            }
            self.offset += record.bytes();
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests;
