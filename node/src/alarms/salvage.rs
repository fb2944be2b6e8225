//! Moves what must not be lost, and what must not be forgotten, from a former file to the one that replaces it.

use std::collections::HashMap;

use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use super::foreign::Layout;
use super::insert::{Inserter, NewRow};
use super::{Tally, held, tables, time};
use crate::engine::{LocalDb, Result, Stamp};

/// The tables worth reading out of a corrupt file, and whether each has rowids.
pub const TABLES: [(&str, bool); 4] = [
    (QUEUE.table, true),
    (held::LAYOUT.table, true),
    ("alarm_sf_delivered", false),
    ("alarm_sf_migrations", true),
];

pub(super) const QUEUE: Layout = Layout {
    table: "alarm_sf_events",
    columns: [
        "payload_json",
        "alarm_id",
        "enqueued_at_utc",
        "attempt_count",
        "last_attempt_utc",
        "last_error",
        "dead_lettered",
    ],
    follows: Some("follows_id"),
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salvaged {
    /// The former file's undelivered alarms.
    pub tally: Tally,
    /// The new file's alarms that the former one had seen leave the queue.
    pub left_out: u64,
}

/// Takes `former`'s alarms, ledger and records into `new`, regardless of capacity. Doing it twice adds nothing.
///
/// `has_history` is false for a file that was only filled with the rows of a corrupt one.
pub fn carry(former: &LocalDb, has_history: bool, new: &LocalDb) -> Result<Salvaged> {
    let (mut left_out, mut stamps) = (0, former.read(held::stamps)?);
    if has_history {
        left_out = new.drop_outlived(QUEUE.table, &keys(&ids(new)?), former)?;
        let ids = ids(former)?;
        let shared = former.shared_stamps(QUEUE.table, &keys(&ids))?;
        stamps.extend(ids.into_iter().zip(shared).filter_map(|(id, stamp)| Some((id, stamp?))));
    }
    if !new.options().paired {
        stamps.clear();
    }
    former.read(|former| {
        new.write(|transaction| {
            left_out += carry_ledger(former, transaction)?;
            carry_records(former, transaction)?;
            let inserter = Inserter::new(transaction, time::now(new), None)?;
            Ok(Salvaged { tally: carry_queue(former, &stamps, transaction, inserter)?, left_out })
        })
    })
}

fn ids(db: &LocalDb) -> Result<Vec<String>> {
    db.read(|connection| {
        let mut select = connection.prepare("SELECT id FROM alarm_sf_events WHERE typeof(id) = 'text'")?;
        Ok(select.query_map((), |row| row.get(0))?.collect::<Result<_, _>>()?)
    })
}

fn keys(ids: &[String]) -> Vec<Vec<Value>> {
    ids.iter().map(|id| vec![Value::Text(id.clone())]).collect()
}

/// The peer may not have heard of the last deliveries, and a backup has not. Says how many queued alarms
/// the ledger removed.
fn carry_ledger(former: &Connection, new: &Connection) -> Result<u64> {
    let mut select = former.prepare("SELECT id, delivered_at_utc FROM alarm_sf_delivered")?;
    let (mut rows, mut removed) = (select.query(())?, 0);
    while let Some(row) = rows.next()? {
        // Damage can turn an entry into something other than text, and then it names no alarm.
        if let Ok((id, delivered_at)) = <(String, String)>::try_from(row) {
            removed += u64::from(tables::is_queued(new, &id)?);
            tables::record_deliveries(new, &[&id], &delivered_at)?;
        }
    }
    Ok(removed)
}

/// The legacy files that were migrated, and the evictions.
fn carry_records(former: &Connection, new: &Connection) -> Result<()> {
    for (select, write) in [
        (
            "SELECT fingerprint, migrated_at_utc FROM alarm_sf_migrations",
            "INSERT OR IGNORE INTO alarm_sf_migrations VALUES (?, ?)",
        ),
        (
            "SELECT evicted, evicted_from, evicted_to, evicted_at FROM alarm_sf_totals",
            "UPDATE alarm_sf_totals SET evicted = ?1, evicted_from = ?2, evicted_to = ?3, evicted_at = ?4
             WHERE evicted < ?1",
        ),
    ] {
        let (mut select, mut write) = (former.prepare(select)?, new.prepare(write)?);
        let columns = select.column_count();
        let mut rows = select.query(())?;
        while let Some(row) = rows.next()? {
            write.execute(params_from_iter((0..columns).map(|column| row.get_ref_unwrap(column))))?;
        }
    }
    Ok(())
}

fn carry_queue(
    former: &Connection,
    stamps: &HashMap<String, Stamp>,
    new: &Connection,
    mut inserter: Inserter,
) -> Result<Tally> {
    let mut carry = |row: NewRow| -> rusqlite::Result<()> {
        let is_queued = tables::is_queued(new, &row.id)?;
        if is_queued && !row.history.dead {
            revive(new, &row)?;
        }
        match stamps.get(&row.id) {
            Some(stamp) if !is_queued && !tables::is_delivered(new, &row.id)? => {
                inserter.tally.add(&row, held::hold(new, &row, *stamp)?);
            }
            _ => _ = inserter.insert(&row)?,
        }
        Ok(())
    };
    QUEUE.read(former, &mut carry)?;
    held::LAYOUT.read(former, &mut carry)?;
    Ok(inserter.tally)
}

/// A dead letter of a backup may have been retried since.
fn revive(new: &Connection, row: &NewRow) -> rusqlite::Result<()> {
    let sql = "UPDATE alarm_sf_events SET dead_lettered = 0, attempt_count = ?2, last_attempt_utc = NULL
               WHERE id = ?1 AND +dead_lettered = 1";
    new.prepare_cached(sql)?.execute((&row.id, row.history.attempt_count)).map(drop)
}
