//! Reads records in key order.

use rusqlite::Connection;

use super::block::{Block, RecordItem};
use super::{Record, RowId, RowRef};
use crate::error::{Error, Result};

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
        Self::starting_at(connection, RowId { table_id, key: &[] })
    }

    /// Begins with the block in whose range the key lies.
    pub(super) fn starting_at(connection: &'a Connection, row: RowRef<'_>) -> Self {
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

    pub(super) fn next_packed(
        &mut self,
        wanted: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Option<RecordItem<'_>>> {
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
        let next = RecordItem::first_of(&self.block.records[self.offset..])?;
        Ok(wanted(next.key).then(|| {
            self.offset += next.bytes();
            next
        }))
    }
}

fn in_order(block: Block) -> Result<Block> {
    let mut previous = &[][..];
    for record in RecordItem::all_of(&block.records) {
        let key = record?.1.key;
        if key <= previous || key >= &block.below[..] {
            return Err(Error::corrupt("records are out of order"));
        }
        previous = key;
    }
    Ok(block)
}
