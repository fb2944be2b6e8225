//! Takes the alarms out of a LocalDb file that has been set aside.

use std::path::Path;

use anyhow::Context;
use rusqlite::Connection;
use serde::Serialize;

use super::error::{Result, SinkError};
use super::foreign::{Layout, ScratchCopy};
use super::insert::Inserter;
use super::{AlarmSink, Tally, tables};

const QUEUE: Layout = Layout {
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Salvaged {
    #[serde(flatten)]
    pub tally: Tally,
    /// What stopped the reading early. The rows before the damage were taken.
    pub damage: Option<String>,
}

/// Keeps the old file's failures, which end the reading, apart from ours, which undo it.
enum Stop {
    Damage(rusqlite::Error),
    Failure(SinkError),
}

impl From<rusqlite::Error> for Stop {
    fn from(error: rusqlite::Error) -> Self {
        Self::Damage(error)
    }
}

impl AlarmSink {
    /// Copies the undelivered alarms and dead letters of the file at `path`, in one transaction and
    /// regardless of capacity and role. The file is not changed, and doing it twice adds nothing.
    pub fn salvage(&self, path: &Path) -> anyhow::Result<Salvaged> {
        let old = ScratchCopy::of(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(self.write_midway(|transaction| self.copy_queue(&old.connection, transaction))?)
    }

    fn copy_queue(&self, old: &Connection, transaction: &Connection) -> Result<Salvaged> {
        let mut inserter = Inserter::new(transaction, self.now(), None)?;
        let read = QUEUE.read(old, |row| {
            // Where the old ledger cannot be read, a duplicate is better than a loss.
            if tables::is_delivered(old, &row.id).unwrap_or(false) {
                inserter.tally.add(&row, false);
                return Ok(());
            }
            inserter.insert(&row).map(drop).map_err(|error| Stop::Failure(error.into()))
        });
        let damage = match read {
            Ok(()) => None,
            Err(Stop::Damage(error)) => Some(error.to_string()),
            Err(Stop::Failure(error)) => return Err(error),
        };
        Ok(Salvaged { tally: inserter.tally, damage })
    }
}
