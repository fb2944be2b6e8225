//! Takes events in: all of a call or none, and on disk before it returns.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::Connection;

use super::error::{Result, SinkError};
use super::insert::{Inserter, NewRow, Receipt, ReceiptStatus, Tally};
use super::{AlarmSink, Event, WhenFull, tables, time};

/// A flood must not flood the log as well.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// The latest refusal for lack of room, until an event is stored again.
#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub for_disk: bool,
    pub at: Instant,
}

impl AlarmSink {
    /// Stores the events durably, or none of them. Concurrent callers share one commit.
    pub fn enqueue(&self, events: Vec<Event>) -> Result<Vec<Receipt>> {
        let rows: Vec<NewRow> = events.into_iter().map(NewRow::from).collect();
        self.admit(&rows).map(|(new, _)| receipts(&rows, &new))
    }

    /// Returns which rows were new.
    pub(super) fn admit(&self, rows: &[NewRow]) -> Result<(Vec<bool>, Tally)> {
        self.store(rows).inspect_err(|error| {
            let mut activity = self.shared.activity.lock();
            // A Secondary turns alarms away all day, and an alert on this count must not fire for that.
            if !matches!(error, SinkError::NotPrimary) {
                activity.counters.refused += rows.len() as u64;
            }
            if matches!(error, SinkError::DiskFull | SinkError::QueueFull { .. }) {
                let for_disk = matches!(error, SinkError::DiskFull);
                activity.refusal = Some(Refusal { for_disk, at: Instant::now() });
            }
            if activity.refusal_warning.is_due(WARNING_INTERVAL) {
                tracing::warn!("refusing alarms: {error}");
            }
        })
    }

    /// [`Self::admit`], but a refusal is not counted.
    pub(super) fn store(&self, rows: &[NewRow]) -> Result<(Vec<bool>, Tally)> {
        let (sink, db) = (&*self.shared, self.db()?);
        if sink.historian.is_none() {
            return Err(SinkError::Disabled);
        }
        if !sink.latch.position().may_store() {
            return Err(SinkError::NotPrimary);
        }
        let _room = sink.disk.book(rows).ok_or(SinkError::DiskFull)?;

        let (new, tally, evicted) = db.write(|transaction| -> Result<_> {
            let now = time::now(db);
            let mut lineage = sink.lineage.lock();
            let mut inserter = Inserter::new(transaction, now, Some(&lineage))?;
            let new = rows.iter().map(|row| inserter.insert(row)).collect::<Result<Vec<_>, _>>()?;
            let Inserter { tally, last_events, .. } = inserter;
            let evicted = self.enforce_capacity(transaction, tally.new - tally.dead, now)?;
            lineage.remember(last_events);
            Ok((new, tally, evicted))
        })?;
        let mut activity = sink.activity.lock();
        activity.counters.stored += tally.new;
        activity.counters.duplicates += tally.already_there;
        activity.refusal.take_if(|_| tally.new > 0);
        if evicted > 0 && activity.eviction_warning.is_due(WARNING_INTERVAL) {
            tracing::warn!(evicted, "evicted the oldest alarms from the full queue; `status` has the total");
        }
        Ok((new, tally))
    }

    /// Runs after the inserts, so that duplicates take no room. Returns how many rows it evicted.
    fn enforce_capacity(&self, transaction: &Connection, offered: u64, now: Timestamp) -> Result<u64> {
        let capacity = self.shared.options.capacity;
        let pending = tables::pending(transaction)?;
        if offered == 0 || pending <= capacity {
            return Ok(0);
        }
        if self.shared.options.when_full == WhenFull::Refuse || offered > capacity {
            return Err(SinkError::QueueFull { pending: pending.saturating_sub(offered), capacity, offered });
        }
        evict(transaction, (pending - capacity).cast_signed(), now)?;
        Ok(pending - capacity)
    }
}

pub(super) fn receipts(rows: &[NewRow], new: &[bool]) -> Vec<Receipt> {
    let receipt = |(row, &is_new): (&NewRow, &bool)| Receipt {
        id: row.id.clone(),
        status: if is_new { ReceiptStatus::Stored } else { ReceiptStatus::Duplicate },
    };
    rows.iter().zip(new).map(receipt).collect()
}

fn evict(transaction: &Connection, count: i64, now: Timestamp) -> rusqlite::Result<()> {
    const OLDEST: &str = "FROM alarm_sf_events WHERE dead_lettered = 0 ORDER BY enqueued_at_utc, id LIMIT ?1";
    let record = format!(
        "UPDATE alarm_sf_totals
         SET evicted = evicted + ?1, evicted_at = ?2,
             evicted_from = min(coalesce(evicted_from, oldest), oldest),
             evicted_to = max(coalesce(evicted_to, newest), newest)
         FROM (SELECT min(enqueued_at_utc) AS oldest, max(enqueued_at_utc) AS newest
               FROM (SELECT enqueued_at_utc {OLDEST}))"
    );
    transaction.prepare_cached(&record)?.execute((count, time::text(now)))?;
    let delete = format!("DELETE FROM alarm_sf_events WHERE rowid IN (SELECT rowid {OLDEST})");
    transaction.prepare_cached(&delete)?.execute([count]).map(drop)
}
