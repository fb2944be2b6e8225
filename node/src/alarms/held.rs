//! Alarms of a former file that the peer also had, kept out of the queue until it is known what became of them.
//!
//! The former file may be old. Queued at once, its alarms would be new writes, which beat the peer's
//! tombstones, and all that was delivered since would be sent again.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::error::Result;
use super::foreign::Layout;
use super::insert::{Follows, Inserter, NewRow};
use super::salvage::QUEUE;
use super::{AlarmSink, time};
use crate::engine::{self, Epoch, Stamp};
use crate::task::blocking;

pub const LAYOUT: Layout = Layout { table: "alarm_sf_held", ..QUEUE };

/// Keeps a row with the stamp that it had in the former file. Says whether it was new.
pub fn hold(transaction: &Connection, row: &NewRow, stamp: Stamp) -> rusqlite::Result<bool> {
    let history = &row.history;
    let follows = match &history.follows {
        Follows::Recorded(id) => id.as_ref(),
        Follows::LastGiven => None,
    };
    let mut insert = transaction
        .prepare_cached("INSERT OR IGNORE INTO alarm_sf_held VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let inserted = insert.execute((
        &row.id,
        &row.alarm_id,
        history.enqueued.map(time::text),
        ValueRef::Blob(&row.payload),
        history.attempt_count,
        history.last_attempt.map(time::text),
        &history.last_error,
        history.dead,
        follows,
        stamp.hlc,
        stamp.epoch.0,
    ))?;
    Ok(inserted > 0)
}

pub fn stamps(connection: &Connection) -> engine::Result<HashMap<String, Stamp>> {
    let mut select = connection.prepare("SELECT id, hlc, epoch FROM alarm_sf_held")?;
    let entry =
        |row: &rusqlite::Row| Ok((row.get(0)?, Stamp { hlc: row.get(1)?, epoch: Epoch(row.get(2)?) }));
    Ok(select.query_map((), entry)?.collect::<Result<_, _>>()?)
}

impl AlarmSink {
    /// Queues the held alarms, but for those that this file has heard of from the peer. Call it once this node
    /// has caught up. The drain calls it before its first batch, whether or not it has.
    pub async fn release_held(&self) -> Result<()> {
        if self.shared.may_hold.load(Ordering::Acquire) {
            let sink = self.clone();
            blocking(move || sink.release()).await?;
            self.shared.may_hold.store(false, Ordering::Release);
        }
        Ok(())
    }

    fn release(&self) -> Result<()> {
        let db = self.db()?;
        if db.read(stamps)?.is_empty() {
            return Ok(());
        }
        let (known, queued) = self.write_midway(|transaction| {
            let (seen, mut known) = (db.seen(), 0);
            // The queue already shows what became of a write that this file has seen.
            for (id, _) in stamps(transaction)?.iter().filter(|(_, stamp)| seen.covers(**stamp)) {
                known +=
                    transaction.prepare_cached("DELETE FROM alarm_sf_held WHERE id = ?")?.execute([id])?;
            }
            let mut inserter = Inserter::new(transaction, self.now(), None)?;
            LAYOUT.read(transaction, |row| inserter.insert(&row).map(drop))?;
            transaction.execute("DELETE FROM alarm_sf_held", ())?;
            Ok((known, inserter.tally.new))
        })?;
        tracing::info!(known_to_the_peer = known, queued, "settled the alarms of the former file");
        Ok(())
    }
}
