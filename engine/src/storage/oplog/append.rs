//! Adds the keys of one write to the oplog.

use std::collections::BTreeMap;

use rusqlite::Connection;

use super::OplogItem;
use crate::error::Result;
use crate::stamp::Stamp;
use crate::storage::packed::BLOB_BYTES;
use crate::storage::records::RowRef;

/// See [`append`].
pub struct Appender<'a> {
    connection: &'a Connection,
    stamp: Stamp,
    /// By table. Order matters only among the changes of one key.
    unwritten: BTreeMap<i64, Keys>,
}

#[derive(Default)]
struct Keys {
    packed: Vec<u8>,
    count: i64,
}

/// Logs each change that `work` names as made with that stamp.
pub fn append(
    connection: &Connection,
    stamp: Stamp,
    work: impl FnOnce(&mut Appender<'_>) -> Result<()>,
) -> Result<()> {
    let mut appender = Appender { connection, stamp, unwritten: BTreeMap::new() };
    work(&mut appender)?;
    appender.unwritten.iter_mut().try_for_each(|(&table_id, keys)| keys.write(connection, stamp, table_id))
}

impl Appender<'_> {
    pub fn push(&mut self, row: RowRef<'_>, deleted: bool) -> Result<()> {
        let (keys, entry) =
            (self.unwritten.entry(row.table_id).or_default(), OplogItem::entry(row.key, deleted));
        if keys.count > 0 && keys.packed.len() + entry.bytes() > BLOB_BYTES {
            keys.write(self.connection, self.stamp, row.table_id)?;
        }
        entry.push(&mut keys.packed);
        keys.count += 1;
        Ok(())
    }
}

impl Keys {
    fn write(&mut self, connection: &Connection, stamp: Stamp, table_id: i64) -> Result<()> {
        let before = super::newest(connection)?.map_or(0, |(position, _)| position);
        let row = (before + 1, before + self.count, stamp.hlc, stamp.epoch.0, table_id, &self.packed);
        connection.prepare_cached("INSERT INTO localdb_oplog VALUES (?, ?, ?, ?, ?, ?)")?.execute(row)?;
        self.packed.clear();
        self.count = 0;
        Ok(())
    }
}
