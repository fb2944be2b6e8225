//! What the engine holds in memory. It mirrors only what has been committed.

use std::sync::Arc;

use rusqlite::Connection;

use super::error::{Error, Result};
use super::replication::link::LinkState;
use super::replication::witness::Served;
use super::stamp::{Epoch, Stamp, Vector};
use super::storage::catalog::Catalog;
use super::storage::oplog::{self, Span};
use super::storage::records::RowId;
use super::storage::{epochs, parked, quarantine};

/// Counters that tell a watcher what kind of change woke it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Local commits.
    pub writes: u64,
    /// Applied rounds that changed rows.
    pub rounds: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stats {
    pub epoch: Epoch,
    /// Oplog entries that the peer is not known to hold. Always 0 when unpaired.
    pub backlog: u64,
    pub oplog_entries: u64,
    /// Oplog entries ever written to this file. Less `backlog`, it shows the peer's progress.
    pub entries_logged: u64,
    /// The peer lacks changes that the oplog no longer names, so it needs a full round.
    pub owes_full_round: bool,
    pub parked_rows: u64,
    pub quarantined_rows: u64,
    /// Since the file was opened.
    pub tombstones_pruned: u64,
    /// Why no round may move.
    pub damage: Option<String>,
}

pub struct State {
    pub catalog: Arc<Catalog>,
    pub seen: Vector,
    pub floor: Vector,
    /// Not stored: starting empty can only keep a tombstone for longer.
    pub stable: Vector,
    pub oplog: Span,
    pub link: Option<LinkState>,
    pub served: Served,
    /// The sender's own `seen` entry in the last round applied here.
    pub witness: Option<Stamp>,
    pub parked_rows: u64,
    pub quarantined_rows: u64,
    pub tombstones_pruned: u64,
    pub last_prune_micros: Option<i64>,
    pub expiry_paused: bool,
    /// As of the last upkeep.
    pub short_of_space: bool,
    pub damage: Option<Damage>,
}

/// Damage that was found while running. The catalog knows of damage to the tables themselves.
#[derive(Clone)]
pub enum Damage {
    MissingRow { table: String, row: RowId },
    UnrecordedRows { table: String },
    EpochReused,
}

impl State {
    pub fn load(connection: &Connection, catalog: Arc<Catalog>) -> Result<Self> {
        let (stored_seen, floor) = epochs::load(connection)?;
        let oplog = Span::load(connection, &floor)?;
        Ok(Self {
            catalog,
            seen: stored_seen.join(&oplog::stamps(connection, oplog.folded, oplog.last)?),
            floor,
            stable: Vector::default(),
            oplog,
            link: None,
            served: Served::default(),
            witness: epochs::load_witness(connection)?,
            parked_rows: parked::count(connection)?,
            quarantined_rows: quarantine::count(connection)?,
            tombstones_pruned: 0,
            last_prune_micros: None,
            expiry_paused: false,
            short_of_space: false,
            damage: None,
        })
    }

    /// The oplog position up to which the peer holds everything.
    pub fn acknowledged(&self) -> i64 {
        self.link.as_ref().map_or(0, |link| link.acknowledged).max(self.oplog.cut)
    }

    /// How many entries of the oplog the peer is not known to hold.
    pub fn backlog(&self) -> u64 {
        self.oplog.last.abs_diff(self.acknowledged())
    }

    pub fn expiry_paused(&self) -> bool {
        self.expiry_paused && !self.short_of_space
    }

    pub fn damage(&self) -> Option<String> {
        self.damage.as_ref().map(Damage::to_string).or_else(|| self.catalog.damage())
    }

    pub fn ensure_undamaged(&self) -> Result<()> {
        self.damage().map_or(Ok(()), |damage| Err(Error::Damaged(damage)))
    }

    /// Stops every round from now on.
    pub fn stop_for(&mut self, damage: Damage) -> Error {
        Error::Damaged(self.damage.insert(damage).to_string())
    }
}

impl std::fmt::Display for Damage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::MissingRow { table, .. } => {
                write!(formatter, "a row of table {table:?} is gone, though it was never deleted")
            }
            Self::UnrecordedRows { table } => {
                write!(formatter, "table {table:?} has rows of which no write is on record")
            }
            Self::EpochReused => formatter.write_str(
                "the peer holds writes of this process that it does not remember making, \
                 as when a virtual machine is reverted with its memory",
            ),
        }
    }
}
