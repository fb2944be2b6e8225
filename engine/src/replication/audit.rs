//! Rule 7: a digest of the live rows. Two nodes that have seen the same must have the same.

use sha2::{Digest as _, Sha256};

use super::snapshot::Snapshot;
use crate::database::LocalDb;
use crate::error::Result;
use crate::stamp::Vector;
use crate::storage::parked::{self, LiveRows};
use crate::storage::readers::Reader;
use crate::storage::records::Cursor;
use crate::storage::table::Table;

/// Each registered table, sorted by name.
pub type Digest = Vec<TableDigest>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableDigest {
    pub table: String,
    pub rows: u64,
    /// Over each live row's stamp and values, in key order.
    pub sha256: [u8; 32],
}

/// A snapshot to digest. Taking it is cheap, so the peer can be asked first whether it has seen the same.
pub struct Audit {
    // Declared first, so that it is closed while the database is still open.
    reader: Reader,
    snapshot: Snapshot,
}

impl LocalDb {
    pub fn audit(&self) -> Result<Audit> {
        let writer = self.shared.exclusive()?;
        self.shared.tidy(&writer)?;
        let snapshot = Snapshot::take(self, &writer)?;
        Ok(Audit { reader: snapshot.reader(&writer)?, snapshot })
    }
}

impl Audit {
    pub fn seen(&self) -> &Vector {
        &self.snapshot.seen
    }

    /// Reads every row, or gives `None` as soon as `wanted` says that nobody waits for the result.
    pub fn digest(self, wanted: impl Fn() -> bool) -> Result<Option<Digest>> {
        self.snapshot.catalog.tables.iter().map(|table| self.digest_table(table, &wanted)).collect()
    }

    fn digest_table(&self, table: &Table, wanted: impl Fn() -> bool) -> Result<Option<TableDigest>> {
        let reader = &self.reader;
        let (mut records, mut live_rows) = (Cursor::new(reader, table.id), LiveRows::new(reader, table)?);
        let (mut hasher, mut values, mut rows) = (Sha256::new(), Vec::new(), 0);
        while let Some((row, record)) = records.next()? {
            if !wanted() {
                return Ok(None);
            }
            if record.deleted {
                continue;
            }
            if !live_rows.read(row, &mut values)? {
                return Err(self.snapshot.missing(table, row));
            }
            hasher.update(record.stamp.hlc.to_be_bytes());
            hasher.update(record.stamp.epoch.0.to_be_bytes());
            hasher.update(&values);
            rows += 1;
        }
        // Counting the table itself shows up a row that was slipped in with no record.
        if !parked::any(reader)? {
            rows = table.count(reader)?.unsigned_abs();
        }
        Ok(Some(TableDigest { table: table.name().to_owned(), rows, sha256: hasher.finalize().into() }))
    }
}
