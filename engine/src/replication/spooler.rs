//! Reads the rows of a round into its spool. That is most of the work of serving, and it waits on memory and
//! the disk, so a large round's rows are read a batch at a time on other threads.

use std::collections::VecDeque;
use std::thread::{self, Scope, ScopedJoinHandle};

use rusqlite::Connection;

use super::entry::Entry;
use super::round::Spool;
use super::snapshot::Snapshot;
use crate::error::{Error, Result};
use crate::storage::parked::LiveRows;
use crate::storage::readers::Reader;
use crate::storage::records::{Record, RowId};

pub const BATCH_ENTRIES: usize = 1024;
/// A thread stops here and leaves the rest of its batch, so that large rows are not spooled twice.
const MAX_PART_BYTES: u64 = 2 << 20;

/// An entry whose row is still to be read.
pub struct Wanted {
    pub row: RowId,
    pub record: Option<Record>,
    pub may_be_parked: bool,
}

pub struct Spooler<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    snapshot: &'env Snapshot,
    reader: &'env Connection,
    spool: Spool,
    batch: Vec<Wanted>,
    idle: Vec<Reader>,
    /// In the order of their batches.
    busy: VecDeque<ScopedJoinHandle<'scope, Result<Part>>>,
}

/// What a thread has made of its batch.
struct Part {
    twin: Reader,
    spool: Spool,
    unread: Vec<Wanted>,
}

/// Spools the entries that `list` adds, in that order. Each of `twins` must see what `reader` sees,
/// and is lent to one thread at a time.
pub fn spool(
    snapshot: &Snapshot,
    reader: &Connection,
    twins: Vec<Reader>,
    list: impl FnOnce(&mut Spooler<'_, '_>) -> Result<()>,
) -> Result<Spool> {
    thread::scope(|scope| {
        let spool = Spool::beside(&snapshot.db);
        let mut spooler =
            Spooler { scope, snapshot, reader, spool, batch: Vec::new(), idle: twins, busy: VecDeque::new() };
        list(&mut spooler)?;
        while spooler.take_oldest_batch()?.is_some() {}
        let last_batch = std::mem::take(&mut spooler.batch);
        spooler.read_here(&last_batch)?;
        Ok(spooler.spool)
    })
}

impl Spooler<'_, '_> {
    pub fn add(&mut self, wanted: Wanted) -> Result<()> {
        self.batch.push(wanted);
        if self.batch.len() < BATCH_ENTRIES {
            return Ok(());
        }
        let (snapshot, mut batch) = (self.snapshot, std::mem::take(&mut self.batch));
        let twin = if self.idle.is_empty() { self.take_oldest_batch()? } else { self.idle.pop() };
        let Some(twin) = twin else { return self.read_here(&batch) };
        let thread = thread::Builder::new().spawn_scoped(self.scope, move || {
            let mut spool = Spool::beside(&snapshot.db);
            read_rows(snapshot, &twin, &batch, &mut spool, MAX_PART_BYTES)?;
            Ok(Part { twin, unread: batch.split_off(spool.entries as usize), spool })
        });
        self.busy.push_back(thread.map_err(Error::io("start a thread to read", snapshot.db.path()))?);
        Ok(())
    }

    /// Gives back the twin that read it.
    fn take_oldest_batch(&mut self) -> Result<Option<Reader>> {
        let Some(thread) = self.busy.pop_front() else { return Ok(None) };
        let Part { twin, spool, unread } =
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        self.spool.extend(spool)?;
        self.read_here(&unread)?;
        Ok(Some(twin))
    }

    fn read_here(&mut self, batch: &[Wanted]) -> Result<()> {
        read_rows(self.snapshot, self.reader, batch, &mut self.spool, u64::MAX)
    }
}

fn read_rows(
    snapshot: &Snapshot,
    reader: &Connection,
    batch: &[Wanted],
    spool: &mut Spool,
    until_bytes: u64,
) -> Result<()> {
    let mut entry = Entry::default();
    for of_one_table in batch.chunk_by(|a, b| a.row.table_id == b.row.table_id) {
        let (place, table) = snapshot.catalog.by_id(of_one_table[0].row.table_id)?;
        let mut rows = LiveRows::new(reader, table)?;
        for Wanted { row, record, may_be_parked } in of_one_table {
            if spool.bytes >= until_bytes {
                return Ok(());
            }
            entry.describe(place, *record);
            if record.is_some_and(Record::is_live) {
                let found = match may_be_parked {
                    true => rows.read(row.borrowed(), &mut entry.values)?,
                    false => rows.in_table.read(&row.key, &mut entry.values)?,
                };
                if !found {
                    return Err(snapshot.missing(table, row.borrowed()));
                }
            } else {
                entry.values.clone_from(&row.key);
            }
            spool.push(&entry)?;
        }
    }
    Ok(())
}
