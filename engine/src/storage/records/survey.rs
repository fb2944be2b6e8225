//! Questions that take a walk through the records of every table.

use rusqlite::Connection;

use super::{Cursor, Record, RowId};
use crate::error::Result;

pub struct Tombstone {
    pub row: RowId,
    pub record: Record,
    /// Microseconds on this node's wall clock.
    pub stored_at: i64,
}

/// Up to `limit` tombstones past `after`, in key order, of those whose time of storing is `wanted`.
pub fn tombstones(
    connection: &Connection,
    after: &RowId,
    wanted: impl Fn(i64) -> bool,
    limit: usize,
) -> Result<Vec<Tombstone>> {
    let mut found = Vec::new();
    for table_id in table_ids(connection)?.into_iter().filter(|&id| id >= after.table_id) {
        let start = after.borrowed().max(RowId { table_id, key: &[] });
        let mut records = Cursor::starting_at(connection, start);
        while found.len() < limit
            && let Some(next) = records.next_packed(|_| true)?
        {
            if let Some(stored_at) = next.deleted_at().filter(|&at| wanted(at) && next.key > start.key) {
                let row = RowId { table_id, key: next.key.to_vec() };
                found.push(Tombstone { row, record: next.record(), stored_at });
            }
        }
    }
    Ok(found)
}

/// Reads every record, and so also finds a damaged block.
pub fn count(connection: &Connection) -> Result<u64> {
    let mut count = 0;
    for table_id in table_ids(connection)? {
        let mut records = Cursor::new(connection, table_id);
        while records.next_packed(|_| true)?.is_some() {
            count += 1;
        }
    }
    Ok(count)
}

fn table_ids(connection: &Connection) -> Result<Vec<i64>> {
    let mut select = connection.prepare_cached("SELECT id FROM localdb_tables ORDER BY id")?;
    Ok(select.query_map((), |row| row.get(0))?.collect::<Result<_, _>>()?)
}
