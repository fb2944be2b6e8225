//! One key's part of a round. `proto/localdb_sync.proto` describes the same message.

use rusqlite::types::ValueRef;

use crate::error::{Error, Result};
use crate::stamp::{Epoch, Stamp, Vector};
use crate::storage::records::{Record, RowId};
use crate::storage::table::Table;
use crate::value;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Entry {
    /// The table's place in the schema.
    #[prost(uint32, tag = "1")]
    pub table: u32,
    /// 0 when the key changed and no record of it is left.
    #[prost(sfixed64, tag = "2")]
    hlc: i64,
    #[prost(sfixed64, tag = "3")]
    epoch: i64,
    #[prost(bool, tag = "4")]
    live: bool,
    /// The row if it is live, and otherwise its key.
    #[prost(bytes = "vec", tag = "5")]
    pub values: Vec<u8>,
}

/// An entry that has been checked against its table and its round.
pub struct Theirs<'a> {
    pub row: RowId,
    pub record: Option<Record>,
    /// Present exactly when the record is live.
    pub values: Option<Vec<ValueRef<'a>>>,
}

impl Entry {
    /// Sets everything but `values`.
    pub fn describe(&mut self, table: usize, record: Option<Record>) {
        self.table = table as u32;
        (self.hlc, self.epoch) = record.map_or((0, 0), |record| (record.stamp.hlc, record.stamp.epoch.0));
        self.live = record.is_some_and(Record::is_live);
    }

    pub fn check(&self, table: &Table, their_seen: &Vector) -> Result<Theirs<'_>> {
        let stamp = Stamp { hlc: self.hlc, epoch: Epoch(self.epoch) };
        let record = (stamp.hlc > 0).then_some(Record { stamp, deleted: !self.live });
        if record.map_or(self.live, |record| !their_seen.covers(record.stamp)) {
            return Err(Error::Malformed("a record has a stamp that its sender has not seen"));
        }
        let values = value::decode(&self.values)?;
        let (key, values) = if self.live {
            (table.key_of(&values)?, Some(values))
        } else if values.len() == table.schema.key.len() {
            (value::key(values), None)
        } else {
            return Err(Error::Malformed("a key has the wrong number of values"));
        };
        Ok(Theirs { row: RowId { table_id: table.id, key }, record, values })
    }
}
