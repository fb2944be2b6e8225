//! The keys that the running write has changed. They wait in memory, because no table may be written while
//! SQLite is in the middle of changing a row.

use crate::engine::error::Result;
use crate::engine::storage::packed::Item;
use crate::engine::storage::records::{RowId, RowRef};

/// The tail is the table's id.
type Packed<'a> = Item<'a, 8>;

pub struct Changes(Vec<u8>);

#[derive(Default)]
pub struct Pending {
    changes: Vec<u8>,
    /// How long `changes` was at each open savepoint, outermost first. A statement can have one too.
    savepoints: Vec<usize>,
}

impl Pending {
    pub fn push(&mut self, row: RowRef<'_>, deleted: bool) {
        Packed { key: row.key, deleted, tail: row.table_id.to_be_bytes() }.push(&mut self.changes);
    }

    /// Savepoints may outlast the changes.
    pub fn take_changes(&mut self) -> Changes {
        self.savepoints.fill(0);
        Changes(std::mem::take(&mut self.changes))
    }

    /// Like SQLite's pager, it opens every level up to this one that is not open yet.
    pub fn open_savepoint(&mut self, level: usize) {
        self.savepoints.resize(self.savepoints.len().max(level + 1), self.changes.len());
    }

    pub fn release(&mut self, level: usize) {
        self.savepoints.truncate(level);
    }

    pub fn roll_back_to(&mut self, level: usize) {
        if let Some(&length) = self.savepoints.get(level) {
            self.changes.truncate(length);
            self.release(level + 1);
        }
    }
}

impl Changes {
    /// Gives each in turn, with whether it is a delete.
    pub fn each(&self, mut take: impl FnMut(RowRef<'_>, bool) -> Result<()>) -> Result<()> {
        Packed::all_of(&self.0).try_for_each(|change| {
            let Packed { key, deleted, tail } = change?.1;
            take(RowId { table_id: i64::from_be_bytes(tail), key }, deleted)
        })
    }
}
