//! Rule 4: merges a round in one transaction.

use super::bulk::{self, BulkMode};
use super::entry::Theirs;
use super::link::{Link, Outcome};
use super::merge::{Side, Winner, merge};
use super::round::Round;
use super::row_writer::{RowWriter, write_or_park};
use crate::error::{Error, Result};
use crate::stamp::{Hlc, Stamp, Vector};
use crate::storage::records::{self, Cursor, Editor, Record};
use crate::storage::{epochs, oplog, parked, quarantine};

/// Far beyond any wall clock, and far enough below the largest integer that ticking cannot reach that.
const MAX_HLC: Hlc = 1 << 62;

pub fn apply(link: &Link, round: &Round) -> Result<Outcome> {
    let (db, header) = (&link.db.shared, round.header());
    if header.seen.highest() > MAX_HLC {
        return Err(Error::Malformed("its clock is out of range"));
    }
    let mut write_lock = db.exclusive()?;
    let writer = &mut *write_lock;
    let (catalog, my_seen, old_floor, old_span) = {
        let mut state = db.state.lock();
        state.ensure_undamaged()?;
        let on_this_link = (header.sender, header.receiver) == (link.peer, db.epoch);
        if !on_this_link || link.state_in(&mut state).is_err() || header.schema != state.catalog.digest {
            return Ok(Outcome::Outdated);
        }
        if header.base.as_ref().is_some_and(|base| !state.seen.covers_all(base)) {
            return Ok(Outcome::BaseMissing);
        }
        (state.catalog.clone(), state.seen.clone(), state.floor.clone(), state.oplog)
    };

    let is_large = header.entries >= bulk::LEAST_ENTRIES;
    let bulk_mode = is_large.then(|| BulkMode::enter(&writer.connection)).transpose()?;
    let now_micros = db.options.clock.now_micros();
    // Applied rows never enter the oplog, so it cannot name anything that the sender has seen.
    let floor = old_floor.join(&header.seen);
    let witness = Stamp { hlc: header.seen.get(link.peer), epoch: link.peer };
    let (rows_changed, span, parked_rows, quarantined_rows) =
        write_or_park(writer, &catalog, now_micros, |rows| {
            let (connection, mut span) = (rows.connection, old_span);
            oplog::fold(connection, &mut span, now_micros)?;
            let changed = records::edit(connection, now_micros, |records| {
                let mut merger =
                    Merger { rows, records, my_seen: &my_seen, their_seen: &header.seen, changed: 0 };
                if header.is_full() { merger.merge_every_key(round) } else { merger.merge_delta(round) }?;
                Ok(merger.changed)
            })?;
            epochs::raise_floor(connection, floor.changes_since(&old_floor))?;
            epochs::store_witness(connection, witness)?;
            Ok((changed, span, parked::count(connection)?, quarantine::count(connection)?))
        })?;

    writer.hlc = writer.hlc.max(header.seen.highest());
    {
        let mut state = db.state.lock();
        (state.seen, state.floor, state.oplog) = (my_seen.join(&header.seen), floor, span);
        (state.parked_rows, state.quarantined_rows) = (parked_rows, quarantined_rows);
        state.witness = Some(witness);
        link.note_applied(&mut state, &header.seen);
    }
    db.changes.send_modify(|changes| changes.rounds += u64::from(rows_changed > 0));
    drop(bulk_mode);
    drop(write_lock);
    // The round is in, whatever becomes of this: the peer's next request measures the backlog again.
    if let Err(error) = link.measure_backlog() {
        tracing::debug!(%error, "cannot measure the backlog");
    }
    Ok(Outcome::Applied { rows_changed })
}

struct Merger<'a, 'w> {
    rows: &'a mut RowWriter<'w>,
    records: &'a mut Editor<'w>,
    my_seen: &'a Vector,
    their_seen: &'a Vector,
    changed: u64,
}

impl Merger<'_, '_> {
    fn merge_delta(&mut self, round: &Round) -> Result<()> {
        let mut body = round.reader();
        while let Some(entry) = body.next_entry()? {
            let place = entry.table as usize;
            let table =
                self.rows.catalog.tables.get(place).ok_or(Error::Malformed("an entry names no table"))?;
            let theirs = entry.check(table, self.their_seen)?;
            let mine = self.records.get(theirs.row.borrowed())?;
            self.merge_key(place, mine, &theirs)?;
        }
        Ok(())
    }

    /// Walks their records and mine side by side, since a key that they lack has to be merged too.
    fn merge_every_key(&mut self, round: &Round) -> Result<()> {
        const OUT_OF_ORDER: Error = Error::Malformed("a full round is out of order");
        let mut body = round.reader();
        let mut next = body.next_entry()?;
        for (place, table) in self.rows.catalog.tables.iter().enumerate() {
            let mut my_records = Cursor::new(self.rows.connection, table.id);
            let mut previous_key = Vec::new();
            while let Some(entry) = next.take_if(|entry| entry.table as usize == place) {
                let theirs = entry.check(table, self.their_seen)?;
                if theirs.row.key <= previous_key {
                    return Err(OUT_OF_ORDER);
                }
                self.merge_keys_they_lack(place, &mut my_records, Some(&theirs.row.key))?;
                let mine = my_records.next_if(|key| key == theirs.row.key)?;
                self.merge_key(place, mine.map(|(_, record)| record), &theirs)?;
                previous_key = theirs.row.key;
                next = body.next_entry()?;
            }
            self.merge_keys_they_lack(place, &mut my_records, None)?;
        }
        next.map_or(Ok(()), |_| Err(OUT_OF_ORDER))
    }

    fn merge_keys_they_lack(
        &mut self,
        place: usize,
        mine: &mut Cursor<'_>,
        before: Option<&[u8]>,
    ) -> Result<()> {
        while let Some((row, record)) = mine.next_if(|key| before.is_none_or(|before| key < before))? {
            self.merge_key(place, Some(record), &Theirs { row: row.owned(), record: None, values: None })?;
        }
        Ok(())
    }

    fn merge_key(&mut self, place: usize, mine: Option<Record>, theirs: &Theirs<'_>) -> Result<()> {
        let row = theirs.row.borrowed();
        let my_side = Side { record: mine, seen: self.my_seen };
        let values = match merge(my_side, Side { record: theirs.record, seen: self.their_seen }) {
            Winner::Mine => return Ok(()),
            Winner::Theirs(record) => {
                self.records.put(row, record)?;
                theirs.values.as_deref()
            }
            Winner::Neither => {
                self.rows.quarantine(place, row)?;
                self.records.remove(row)?;
                None
            }
        };
        let was_parked = self.rows.unpark(row)?;
        if values.is_some() || was_parked || mine.is_some_and(Record::is_live) {
            self.rows.write(place, row, values)?;
            self.changed += 1;
        }
        Ok(())
    }
}
