//! The changes of the running write, less those that SQLite has rolled back.

use std::collections::BTreeSet;

use super::changes::ChangedKeys;
use crate::error::{Error, Result};

#[derive(Default)]
pub struct Pending {
    pub changes: ChangedKeys,
    /// Why a change could not be captured. The hook cannot stop its statement, so the write fails at its end.
    pub failure: Option<Error>,
    /// The table and rowid of each row that `changes` names for a write to part of a blob.
    pub blobs: BTreeSet<(i64, i64)>,
    /// How long `changes` was at each open savepoint, outermost first. A statement can have one too.
    savepoints: Vec<usize>,
}

impl Pending {
    /// Savepoints may outlast the changes.
    pub fn take_changes(&mut self) -> Result<ChangedKeys> {
        self.savepoints.fill(0);
        self.blobs.clear();
        let changes = std::mem::take(&mut self.changes);
        self.failure.take().map_or(Ok(changes), Err)
    }

    /// Like SQLite's pager, it opens every level up to this one that is not open yet.
    pub fn open_savepoint(&mut self, level: usize) {
        self.savepoints.resize(self.savepoints.len().max(level + 1), self.changes.bytes());
    }

    pub fn release(&mut self, level: usize) {
        self.savepoints.truncate(level);
    }

    pub fn roll_back_to(&mut self, level: usize) {
        if let Some(&bytes) = self.savepoints.get(level) {
            self.changes.truncate(bytes);
            self.blobs.clear();
            self.release(level + 1);
        }
    }
}
