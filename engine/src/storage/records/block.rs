//! One row of `localdb_records`: neighbouring records of a table, in key order.
//!
//! A block holds the keys that are below its bound and not below the bound of the block before it.

use rusqlite::{Connection, OptionalExtension};

use super::{Record, RowRef};
use crate::error::Result;
use crate::stamp::{Epoch, Stamp};
use crate::storage::packed::{BLOB_BYTES, Item};

/// A key begins with the tag of a type, so each is below this.
const ABOVE_EVERY_KEY: &[u8] = &[0xff];

/// The tail is HLC, epoch and the time of a delete. A live record has room for that time too, so that no
/// later write to the row makes its block grow.
pub type RecordItem<'a> = Item<'a, 24>;

pub struct Block {
    pub table_id: i64,
    pub below: Vec<u8>,
    pub records: Vec<u8>,
}

impl Block {
    /// The stored block in whose range the key lies, unless it lies beyond them all.
    pub fn find(connection: &Connection, row: RowRef<'_>) -> Result<Option<Self>> {
        // Without the plus, SQLite would compile this anew each time that the id is 1.
        let mut select = connection.prepare_cached(
            "SELECT below, records FROM localdb_records WHERE table_id = +? AND below > ? ORDER BY below LIMIT 1",
        )?;
        let read = |found: &rusqlite::Row<'_>| {
            Ok(Self { table_id: row.table_id, below: found.get(0)?, records: found.get(1)? })
        };
        Ok(select.query_row(row.params(), read).optional()?)
    }

    pub fn new_last(table_id: i64) -> Self {
        Self { table_id, below: ABOVE_EVERY_KEY.to_vec(), records: Vec::new() }
    }

    /// Stores it as so many rows that each fits a page. The range of an empty block falls to the next.
    pub fn store(&self, connection: &Connection) -> Result<()> {
        if self.records.is_empty() {
            let delete = "DELETE FROM localdb_records WHERE table_id = ? AND below = ?";
            connection.prepare_cached(delete)?.execute((self.table_id, &self.below))?;
            return Ok(());
        }
        let mut upsert = connection.prepare_cached(
            "INSERT INTO localdb_records VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET records = excluded.records",
        )?;
        let mut start = 0;
        for (end, below) in self.cuts()?.into_iter().chain([(self.records.len(), &self.below[..])]) {
            upsert.execute((self.table_id, below, &self.records[start..end]))?;
            start = end;
        }
        Ok(())
    }

    /// Where each piece but the last ends, and the shortest bound for it.
    fn cuts(&self) -> Result<Vec<(usize, &[u8])>> {
        let (mut cuts, bytes) = (Vec::new(), self.records.len());
        if bytes <= BLOB_BYTES {
            return Ok(cuts);
        }
        // Rising keys never come back to a piece of the last block, so those are left full.
        let share = if self.below == ABOVE_EVERY_KEY {
            BLOB_BYTES
        } else {
            bytes.div_ceil(bytes.div_ceil(BLOB_BYTES))
        };
        let (mut start, mut previous) = (0, &[][..]);
        for record in RecordItem::all_of(&self.records) {
            let (offset, record) = record?;
            let filled = offset - start;
            if filled > 0 && (filled >= share || filled + record.bytes() > BLOB_BYTES) {
                let shared = record.key.iter().zip(previous).take_while(|(a, b)| a == b).count();
                cuts.push((offset, record.key.get(..=shared).unwrap_or(record.key)));
                start = offset;
            }
            previous = record.key;
        }
        Ok(cuts)
    }
}

impl<'a> RecordItem<'a> {
    pub fn new(key: &'a [u8], Record { stamp, deleted }: Record, now_micros: i64) -> Self {
        let mut tail = [0; 24];
        let words = [stamp.hlc, stamp.epoch.0, if deleted { now_micros } else { 0 }].map(i64::to_be_bytes);
        tail.copy_from_slice(words.as_flattened());
        Self { key, deleted, tail }
    }

    pub fn record(&self) -> Record {
        Record { stamp: Stamp { hlc: self.word(0), epoch: Epoch(self.word(1)) }, deleted: self.deleted }
    }

    pub fn deleted_at(&self) -> Option<i64> {
        self.deleted.then(|| self.word(2))
    }

    fn word(&self, index: usize) -> i64 {
        i64::from_be_bytes(self.tail.as_chunks().0[index])
    }
}
