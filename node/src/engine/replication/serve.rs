//! Rule 3: answers a request with one round.

use super::entry::Entry;
use super::link::{Extent, Link};
use super::round::{Round, RoundHeader, Spool};
use super::snapshot::Snapshot;
use crate::engine::error::Result;
use crate::engine::stamp::Vector;
use crate::engine::state::Damage;
use crate::engine::storage::oplog::{self, CHUNK_ENTRIES, Change};
use crate::engine::storage::parked::{self, LiveRows};
use crate::engine::storage::records::{Cursor, Record, Records, RowRef};

pub fn serve(link: &Link, extent: Extent) -> Result<Round> {
    let db = &link.db.shared;
    let writer = db.exclusive()?;
    let (peer_vector, is_small_delta) = {
        let mut state = db.state.lock();
        let peer_vector = link.state_in(&mut state)?.peer_vector.clone();
        let is_delta = extent == Extent::Needed && peer_vector.covers_all(&state.floor);
        (peer_vector, is_delta && state.oplog.entries() <= CHUNK_ENTRIES as u64)
    };
    // Only a delta that is read as one chunk can stand in for the fold.
    if !is_small_delta {
        db.tidy(&writer)?;
    }
    let snapshot = Snapshot::take(&link.db, &writer)?;
    drop(writer);

    let base = (extent == Extent::Needed && peer_vector.covers_all(&snapshot.floor)).then_some(peer_vector);
    let mut body = Body { snapshot: &snapshot, spool: Spool::beside(&link.db), entry: Entry::default() };
    match &base {
        Some(base) => body.add_changes_since(base)?,
        None => body.add_every_record()?,
    }
    let header = RoundHeader {
        id: rand::random_range(1..=u64::MAX),
        sender: db.epoch,
        receiver: link.peer,
        schema: snapshot.catalog.digest,
        base,
        seen: snapshot.seen.clone(),
        entries: body.spool.entries,
        bytes: body.spool.bytes,
        checksum: body.spool.checksum(),
    };
    db.state.lock().served.note(header.seen.get(db.epoch));
    body.spool.finish(header)
}

struct Body<'a> {
    snapshot: &'a Snapshot,
    spool: Spool,
    /// Reused from row to row.
    entry: Entry,
}

impl Body<'_> {
    fn add_every_record(&mut self) -> Result<()> {
        let Snapshot { reader, catalog, .. } = self.snapshot;
        for (place, table) in catalog.tables.iter().enumerate() {
            let (mut records, mut rows) = (Cursor::new(reader, table.id), LiveRows::new(reader, table)?);
            let mut live_records = 0;
            while let Some((row, record)) = records.next()? {
                self.add(place, row, Some(record), |out| rows.read(row, out))?;
                live_records += i64::from(record.is_live());
            }
            // A record lost to a fault of the disk would make the peer delete its good copy of the row.
            if table.count(reader)? > live_records + parked::count(reader)?.cast_signed() {
                return Err(self
                    .snapshot
                    .stop_for(Damage::UnrecordedRows { table: table.name().to_owned() }));
            }
        }
        Ok(())
    }

    fn add_changes_since(&mut self, base: &Vector) -> Result<()> {
        let Snapshot { reader, catalog, oplog: span, .. } = self.snapshot;
        let mut records = Records::new(reader);
        let covered = oplog::covered_through(reader, base, span.cut, span.last)?;
        for chunk in oplog::chunks(reader, covered, span.last) {
            let chunk = chunk?;
            let mut changes = chunk.changes()?.peekable();
            while let Some(table_id) = changes.peek().map(|change| change.row.table_id) {
                let (place, table) = catalog.by_id(table_id)?;
                let mut rows = LiveRows::new(reader, table)?;
                while let Some(Change { row, record, position }) =
                    changes.next_if(|it| it.row.table_id == table_id)
                {
                    if position > span.folded {
                        // Every apply folds first, so this is newer than the record and than any parked row.
                        self.add(place, row, Some(record), |out| rows.in_table.read(row.key, out))?;
                    } else {
                        self.add(place, row, records.get(row)?, |out| rows.read(row, out))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        place: usize,
        row: RowRef<'_>,
        record: Option<Record>,
        read_row: impl FnOnce(&mut Vec<u8>) -> Result<bool>,
    ) -> Result<()> {
        self.entry.describe(place, record);
        if !record.is_some_and(Record::is_live) {
            row.key.clone_into(&mut self.entry.values);
        } else if !read_row(&mut self.entry.values)? {
            return Err(self.snapshot.missing(&self.snapshot.catalog.tables[place], row));
        }
        self.spool.push(&self.entry)
    }
}
