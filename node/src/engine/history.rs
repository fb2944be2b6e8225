//! Compares this file's history with another node's, or with that of another file of the same node.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::params_from_iter;
use rusqlite::types::Value;

use super::database::LocalDb;
use super::error::{Error, Result};
use super::stamp::{Stamp, Vector};
use super::storage::catalog::Catalog;
use super::storage::records::{Record, Records, RowId};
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
        let mut found = BTreeMap::<String, [u64; 2]>::new();
        if !seen.covers_all(&self.seen()) {
            self.read(|connection| {
                let mut select =
                    connection.prepare("SELECT hlc, epoch, table_name, deleted FROM localdb_versions")?;
                let mut rows = select.query(())?;
                while let Some(row) = rows.next()? {
                    if !seen.covers(Stamp::from_row(row, 0)?) {
                        found.entry(row.get(2)?).or_default()[usize::from(row.get::<_, bool>(3)?)] += 1;
                    }
                }
                Ok::<_, Error>(())
            })?;
        }
        Ok(found.into_iter().map(|(table, [rows, deletes])| Unseen { table, rows, deletes }).collect())
    }

    /// Removes those of `keys` whose rows `later` has seen and no longer holds, and says how many.
    ///
    /// As in a merge, no tombstone is left: a new one would beat a later write of that key on the peer.
    pub fn drop_outlived(&self, table: &str, keys: &[Vec<Value>], later: &Self) -> Result<u64> {
        let (my_table, my_catalog) = self.folded_table(table)?;
        let ((later_table, _), later_seen) = (later.folded_table(table)?, later.seen());
        let schema = &my_catalog.by_id(my_table)?.1.schema;
        let matches: Vec<_> = schema.key.iter().map(|column| format!("{} = ?", quote(column))).collect();
        let delete_row = format!("DELETE FROM {} WHERE {}", quote(&schema.name), matches.join(" AND "));

        later.read(|later| {
            let mut later_records = Records::prepare(later)?;
            self.shared.exclusive()?.transact(|connection| {
                let (mut records, mut dropped) = (Records::prepare(connection)?, 0);
                for key in keys {
                    let row = RowId::new(my_table, key);
                    let was_seen = records.get(&row)?.is_some_and(|record| later_seen.covers(record.stamp));
                    if was_seen
                        && !later_records.get(&RowId::new(later_table, key))?.is_some_and(Record::is_live)
                    {
                        connection.prepare_cached(&delete_row)?.execute(params_from_iter(key))?;
                        records.remove(&row)?;
                        dropped += 1;
                    }
                }
                Ok(dropped)
            })
        })
    }

    /// The stamp of each row's last write, if that write is known to have reached or come from a peer.
    ///
    /// A peer that has seen such a stamp has seen the row. That does not follow for other stamps, which a
    /// process that was reverted with its memory may have given out twice.
    pub fn shared_stamps(&self, table: &str, keys: &[Vec<Value>]) -> Result<Vec<Option<Stamp>>> {
        let (table_id, _) = self.folded_table(table)?;
        // Past its cap, the oplog is also cut over writes that no peer has.
        let was_capped = self.stats().oplog_entries >= self.options().max_oplog_entries / 2;
        let floor = if was_capped { Vector::default() } else { self.shared.state.lock().floor.clone() };
        self.read(|connection| {
            let mut records = Records::prepare(connection)?;
            let shared = |key: &Vec<Value>| {
                let stamp = records.get(&RowId::new(table_id, key))?.map(|record| record.stamp);
                Ok(stamp.filter(|stamp| floor.covers(*stamp)))
            };
            keys.iter().map(shared).collect()
        })
    }

    /// Brings the records up to date, and gives the table's id.
    fn folded_table(&self, table: &str) -> Result<(i64, Arc<Catalog>)> {
        self.shared.tidy(&*self.shared.exclusive()?)?;
        let catalog = self.shared.state.lock().catalog.clone();
        let id = catalog.by_name(table).ok_or_else(|| Error::unregistered(table))?.id;
        Ok((id, catalog))
    }
}
