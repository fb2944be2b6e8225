//! The state that goes with one reading of the file.

use std::sync::Arc;

use crate::database::LocalDb;
use crate::error::{Error, Result};
use crate::stamp::Vector;
use crate::state::Damage;
use crate::storage::catalog::Catalog;
use crate::storage::oplog::Span;
use crate::storage::readers::Reader;
use crate::storage::records::RowRef;
use crate::storage::table::Table;
use crate::writer::Writer;

pub struct Snapshot {
    pub db: LocalDb,
    pub catalog: Arc<Catalog>,
    pub seen: Vector,
    pub floor: Vector,
    pub oplog: Span,
}

impl Snapshot {
    /// The write lock is asked for as proof that no commit can fall between the file and the state.
    pub fn take(db: &LocalDb, _write_lock: &Writer) -> Result<Self> {
        let state = db.shared.state.lock();
        state.ensure_undamaged()?;
        Ok(Self {
            db: db.clone(),
            catalog: state.catalog.clone(),
            seen: state.seen.clone(),
            floor: state.floor.clone(),
            oplog: state.oplog,
        })
    }

    /// The write lock must have been held since [`Self::take`].
    pub fn reader(&self, _write_lock: &Writer) -> Result<Reader> {
        self.db.shared.readers.begin()
    }

    /// Stops sync for a live record with no row, which the peer would otherwise take for a delete.
    pub fn missing(&self, table: &Table, row: RowRef<'_>) -> Error {
        self.stop_for(Damage::MissingRow { table: table.name().to_owned(), row: row.owned() })
    }

    pub fn stop_for(&self, damage: Damage) -> Error {
        self.db.shared.state.lock().stop_for(damage)
    }
}
