//! Rule 3: answers a request with one round.

use rusqlite::Connection;

use super::body::{self, BATCH_ENTRIES, Body, Wanted};
use super::link::{Extent, Link};
use super::round::{Round, RoundHeader};
use super::snapshot::Snapshot;
use crate::error::Result;
use crate::stamp::Vector;
use crate::state::Damage;
use crate::storage::oplog::{self, CHUNK_ENTRIES, Change};
use crate::storage::parked;
use crate::storage::records::{Cursor, Records};

/// A delta of up to so many entries is read under the write lock, by the writer, which still has their pages.
const FEW_ENTRIES: u64 = 8;
/// For a round of more than one batch.
const READING_THREADS: usize = 2;

pub fn serve(link: &Link, extent: Extent) -> Result<Round> {
    let db = &link.db.shared;
    let writer = db.exclusive()?;
    let (peer_vector, is_one_chunk, most_entries) = {
        let mut state = db.state.lock();
        let peer_vector = link.state_in(&mut state)?.peer_vector.clone();
        let is_delta = extent == Extent::Needed && peer_vector.covers_all(&state.floor);
        let is_one_chunk = is_delta && state.oplog.entries() <= CHUNK_ENTRIES as u64;
        (peer_vector, is_one_chunk, if is_delta { state.backlog() } else { u64::MAX })
    };
    // Only a delta that is read as one chunk can stand in for the fold.
    if !is_one_chunk {
        db.tidy(&writer)?;
    }
    let snapshot = Snapshot::take(&link.db, &writer)?;
    let base = (extent == Extent::Needed && peer_vector.covers_all(&snapshot.floor)).then_some(peer_vector);
    let read = |reader: &Connection, twins| {
        body::spool(&snapshot, reader, twins, |body| match &base {
            Some(base) => add_changes_since(base, &snapshot, reader, body),
            None => add_every_record(&snapshot, reader, body),
        })
    };
    let spool = if base.is_some() && most_entries <= FEW_ENTRIES {
        let spool = writer.read(|reader| read(reader, Vec::new()));
        drop(writer);
        spool
    } else {
        let threads = if most_entries > BATCH_ENTRIES as u64 { READING_THREADS } else { 0 };
        let twins = (0..threads).map(|_| db.readers.begin()).collect::<Result<_>>()?;
        let reader = db.readers.begin()?;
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

fn add_every_record(snapshot: &Snapshot, reader: &Connection, body: &mut Body<'_, '_>) -> Result<()> {
    for table in &snapshot.catalog.tables {
        let (mut records, mut live_records) = (Cursor::new(reader, table.id), 0);
        while let Some((row, record)) = records.next()? {
            body.add(Wanted { row: row.owned(), record: Some(record), may_be_parked: true })?;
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
    body: &mut Body<'_, '_>,
) -> Result<()> {
    let (span, mut records) = (snapshot.oplog, Records::new(reader));
    let covered = oplog::covered_through(reader, base, span.cut, span.last)?;
    for chunk in oplog::chunks(reader, covered, span.last) {
        for Change { row, record, position } in chunk?.changes()? {
            // Every apply folds first, so an unfolded entry is newer than the record and than any parked row.
            let is_folded = position <= span.folded;
            let record = if is_folded { records.get(row)? } else { Some(record) };
            body.add(Wanted { row: row.owned(), record, may_be_parked: is_folded })?;
        }
    }
    Ok(())
}
