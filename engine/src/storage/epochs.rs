//! The stored vectors, and the witness of the last round applied.

use rusqlite::{Connection, OptionalExtension};

use crate::error::Result;
use crate::stamp::{Stamp, Vector};

/// `seen`, less the unfolded oplog entries, and `floor`.
pub fn load(connection: &Connection) -> Result<(Vector, Vector)> {
    let column = |name| -> Result<Vector> {
        let mut select =
            connection.prepare(&format!("SELECT {name}, epoch FROM localdb_epochs ORDER BY epoch"))?;
        Ok(select.query_map((), |row| Stamp::from_row(row, 0))?.collect::<Result<_, _>>()?)
    };
    Ok((column("seen")?, column("floor")?))
}

pub fn raise_seen(connection: &Connection, stamps: impl Iterator<Item = Stamp>) -> Result<()> {
    raise(connection, stamps.map(|stamp| (stamp.epoch.0, stamp.hlc, 0)))
}

/// Raises `seen` too, which `floor` never exceeds.
pub fn raise_floor(connection: &Connection, stamps: impl Iterator<Item = Stamp>) -> Result<()> {
    raise(connection, stamps.map(|stamp| (stamp.epoch.0, stamp.hlc, stamp.hlc)))
}

fn raise(connection: &Connection, mut rows: impl Iterator<Item = (i64, i64, i64)>) -> Result<()> {
    let mut upsert = connection.prepare_cached(
        "INSERT INTO localdb_epochs VALUES (?, ?, ?, NULL)
         ON CONFLICT DO UPDATE SET seen = max(seen, excluded.seen), floor = max(floor, excluded.floor)",
    )?;
    Ok(rows.try_for_each(|row| upsert.execute(row).map(drop))?)
}

pub fn load_witness(connection: &Connection) -> Result<Option<Stamp>> {
    let select = "SELECT witness, epoch FROM localdb_epochs WHERE witness NOTNULL";
    Ok(connection.query_one(select, (), |row| Stamp::from_row(row, 0)).optional()?)
}

/// It lies beside the epoch's floor, which the same round raises, so it costs the commit no page of its own.
pub fn store_witness(connection: &Connection, witness: Stamp) -> Result<()> {
    let clear = "UPDATE localdb_epochs SET witness = NULL WHERE witness NOTNULL AND epoch != ?";
    connection.prepare_cached(clear)?.execute([witness.epoch.0])?;
    let upsert = "INSERT INTO localdb_epochs VALUES (?1, 0, 0, ?2) ON CONFLICT DO UPDATE SET witness = ?2";
    connection.prepare_cached(upsert)?.execute((witness.epoch.0, witness.hlc))?;
    Ok(())
}
