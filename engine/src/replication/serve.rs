//! Rule 3: answers a request with one round.

use rusqlite::Connection;

use super::link::{Extent, Link};
use super::round::{Round, RoundHeader};
use super::snapshot::Snapshot;
use super::spooler::{self, BATCH_ENTRIES, Spooler, Wanted};
use crate::error::Result;
use crate::stamp::Vector;
use crate::state::Damage;
use crate::storage::oplog::{self, CHUNK_ENTRIES, Change};
use crate::storage::parked;
use crate::storage::records::{Cursor, Records};

/// A delta of up to so many small rows is read under the write lock, by the writer, which still has their pages.
const FEW_ENTRIES: usize = 8;
/// For a round of more than one batch.
const READING_THREADS: usize = 2;

pub fn serve(link: &Link, extent: Extent) -> Result<Round> {
    let db = &link.db.shared;
    let writer = db.exclusive()?;
    let (peer_vector, backlog, floor, span) = {
        let mut state = db.state.lock();
        (link.state_in(&mut state)?.peer_vector.clone(), state.backlog(), state.floor.clone(), state.oplog)
    };
    let delta_will_do = |floor| extent == Extent::Needed && peer_vector.covers_all(floor);
    // Only a delta that is read as one chunk can stand in for the fold.
    if !delta_will_do(&floor) || span.entries() > CHUNK_ENTRIES as u64 {
        db.tidy(&writer)?;
    }
    let snapshot = Snapshot::take(&link.db, &writer)?;
    let base = delta_will_do(&snapshot.floor).then_some(peer_vector);
    let fits_in = |entries: usize| base.is_some() && backlog <= entries as u64;
    let read = |reader: &Connection, twins| {
        spooler::spool(&snapshot, reader, twins, |spooler| match &base {
            Some(base) => add_changes_since(base, &snapshot, reader, spooler),
            None => add_every_record(&snapshot, reader, spooler),
        })
    };

    let read_by_writer = || writer.read_if_small(|reader| read(reader, Vec::new()));
    let spool = if let Some(spool) = fits_in(FEW_ENTRIES).then(read_by_writer).flatten() {
        drop(writer);
        spool
    } else {
        let threads = if fits_in(BATCH_ENTRIES) { 0 } else { READING_THREADS };
        let twins = (0..threads).map(|_| snapshot.reader(&writer)).collect::<Result<_>>()?;
        let reader = snapshot.reader(&writer)?;
        drop(writer);
        read(&reader, twins)
    }?;
    let header = RoundHeader {
        id: rand::random_range(1..=u64::MAX),
        sender: db.epoch,
        receiver: link.peer,
        schema: snapshot.catalog.digest,
        base,
        seen: snapshot.seen.clone(),
        entries: spool.entries,
        bytes: spool.bytes,
        checksum: spool.checksum(),
    };
    db.state.lock().served.note(header.seen.get(db.epoch));
    spool.finish(header)
}

fn add_every_record(snapshot: &Snapshot, reader: &Connection, spooler: &mut Spooler<'_, '_>) -> Result<()> {
    for table in &snapshot.catalog.tables {
        let (mut records, mut live_records) = (Cursor::new(reader, table.id), 0);
        while let Some((row, record)) = records.next()? {
            spooler.add(Wanted { row: row.owned(), record: Some(record), may_be_parked: true })?;
            live_records += i64::from(record.is_live());
        }
        // A record lost to a fault of the disk would make the peer delete its good copy of the row.
        if table.count(reader)? > live_records + parked::count(reader)?.cast_signed() {
            return Err(snapshot.stop_for(Damage::UnrecordedRows { table: table.name().to_owned() }));
        }
    }
    Ok(())
}

fn add_changes_since(
    base: &Vector,
    snapshot: &Snapshot,
    reader: &Connection,
    spooler: &mut Spooler<'_, '_>,
) -> Result<()> {
    let (span, mut records) = (snapshot.oplog, Records::new(reader));
    let covered = oplog::covered_through(reader, base, span.cut, span.last)?;
    for chunk in oplog::chunks(reader, covered, span.last) {
        for Change { row, record, position } in chunk?.changes()? {
            // Every apply folds first, so an unfolded entry is newer than the record and than any parked row.
            let is_folded = position <= span.folded;
            let record = if is_folded { records.get(row)? } else { Some(record) };
            spooler.add(Wanted { row: row.owned(), record, may_be_parked: is_folded })?;
        }
    }
    Ok(())
}
