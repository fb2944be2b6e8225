//! Rule 3: answers a request with one round.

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

/// For a large round.
const READING_THREADS: usize = 2;

pub fn serve(link: &Link, extent: Extent) -> Result<Round> {
    let db = &link.db.shared;
    let writer = db.exclusive()?;
    let (peer_vector, is_one_chunk, is_one_batch) = {
        let mut state = db.state.lock();
        let peer_vector = link.state_in(&mut state)?.peer_vector.clone();
        let is_delta = extent == Extent::Needed && peer_vector.covers_all(&state.floor);
        let is_one_chunk = is_delta && state.oplog.entries() <= CHUNK_ENTRIES as u64;
        (peer_vector, is_one_chunk, is_delta && state.backlog() <= BATCH_ENTRIES as u64)
    };
    // Only a delta that is read as one chunk can stand in for the fold.
    if !is_one_chunk {
        db.tidy(&writer)?;
    }
    let snapshot = Snapshot::take(&link.db, &writer)?;
    let threads = if is_one_batch { 0 } else { READING_THREADS };
    let twins = (0..threads).map(|_| Snapshot::take(&link.db, &writer)).collect::<Result<_>>()?;
    drop(writer);

    let base = (extent == Extent::Needed && peer_vector.covers_all(&snapshot.floor)).then_some(peer_vector);
    let spool = body::spool(&snapshot, twins, |body| match &base {
        Some(base) => add_changes_since(base, &snapshot, body),
        None => add_every_record(&snapshot, body),
    })?;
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

fn add_every_record(snapshot: &Snapshot, body: &mut Body<'_, '_>) -> Result<()> {
    let Snapshot { reader, catalog, .. } = snapshot;
    for table in &catalog.tables {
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

fn add_changes_since(base: &Vector, snapshot: &Snapshot, body: &mut Body<'_, '_>) -> Result<()> {
    let Snapshot { reader, oplog: span, .. } = snapshot;
    let mut records = Records::new(reader);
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
