//! Compares this file's history with another node's, or with that of another file of the same node.

use std::sync::Arc;

use rusqlite::params_from_iter;
use rusqlite::types::Value;

use super::database::LocalDb;
use super::error::{Error, Result};
use super::stamp::{Stamp, Vector};
use super::storage::catalog::Catalog;
use super::storage::records::{self, Cursor, Record, Records, RowId};
use super::storage::table::quote;

/// The last writes to one table that some other node has not seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unseen {
    pub table: String,
    pub rows: u64,
    pub deletes: u64,
}

impl LocalDb {
    /// What a node that has seen `seen` lacks, for each table in which it lacks anything.
    pub fn unseen_by(&self, seen: &Vector) -> Result<Vec<Unseen>> {
        if seen.covers_all(&self.seen()) {
            return Ok(Vec::new());
        }
        let catalog = self.fold()?;
        self.read(|connection| {
            let mut found = Vec::new();
            for table in &catalog.tables {
                let (mut records, mut counts) = (Cursor::new(connection, table.id), [0; 2]);
                while let Some((_, record)) = records.next()? {
                    counts[usize::from(record.deleted)] += u64::from(!seen.covers(record.stamp));
                }
                let [rows, deletes] = counts;
                found.extend((rows + deletes > 0).then(|| Unseen {
                    table: table.name().to_owned(),
                    rows,
                    deletes,
                }));
            }
            Ok(found)
        })
    }

    /// Removes those of `keys` whose rows `later` has seen and no longer holds, and says how many.
    ///
    /// As in a merge, no tombstone is left: a new one would beat a later write of that key on the peer.
    pub fn drop_outlived(&self, table: &str, keys: &[Vec<Value>], later: &Self) -> Result<u64> {
        let my_table = self.folded_table_id(table)?;
        let (later_table, later_seen) = (later.folded_table_id(table)?, later.seen());
        let my_catalog = self.shared.state.lock().catalog.clone();
        let schema = &my_catalog.by_id(my_table)?.1.schema;
        let matches: Vec<_> = schema.key.iter().map(|column| format!("{} = ?", quote(column))).collect();
        let delete_row = format!("DELETE FROM {} WHERE {}", quote(&schema.name), matches.join(" AND "));

        later.read(|later| {
            let mut later_records = Records::new(later);
            let now_micros = self.options().clock.now_micros();
            self.shared.exclusive()?.transact(|connection| {
                records::edit(connection, now_micros, |records| {
                    let mut dropped = 0;
                    for key in keys {
                        let row = RowId::new(my_table, key);
                        let was_seen = records
                            .get(row.borrowed())?
                            .is_some_and(|record| later_seen.covers(record.stamp));
                        if was_seen
                            && !later_records
                                .get(RowId::new(later_table, key).borrowed())?
                                .is_some_and(Record::is_live)
                        {
                            connection.prepare_cached(&delete_row)?.execute(params_from_iter(key))?;
                            records.remove(row.borrowed())?;
                            dropped += 1;
                        }
                    }
                    Ok(dropped)
                })
            })
        })
    }

    /// The stamp of each row's last write, if that write is known to have reached or come from a peer.
    ///
    /// A peer that has seen such a stamp has seen the row. That does not follow for other stamps, which a
    /// process that was reverted with its memory may have given out twice.
    pub fn shared_stamps(&self, table: &str, keys: &[Vec<Value>]) -> Result<Vec<Option<Stamp>>> {
        let table_id = self.folded_table_id(table)?;
        // Past its cap, the oplog is also cut over writes that no peer has.
        let was_capped = self.stats().oplog_entries >= self.options().max_oplog_entries / 2;
        let floor = if was_capped { Vector::default() } else { self.shared.state.lock().floor.clone() };
        self.read(|connection| {
            let mut records = Records::new(connection);
            let shared = |key: &Vec<Value>| {
                let stamp = records.get(RowId::new(table_id, key).borrowed())?.map(|record| record.stamp);
                Ok(stamp.filter(|stamp| floor.covers(*stamp)))
            };
            keys.iter().map(shared).collect()
        })
    }

    fn folded_table_id(&self, table: &str) -> Result<i64> {
        Ok(self.fold()?.by_name(table).ok_or_else(|| Error::unregistered(table))?.id)
    }

    fn fold(&self) -> Result<Arc<Catalog>> {
        self.shared.tidy(&*self.shared.exclusive()?)?;
        Ok(self.shared.state.lock().catalog.clone())
    }
}
