//! The registered tables, as of one version of SQLite's schema.

use std::collections::BTreeMap;

use rusqlite::Connection;

use super::capture::{self, Triggers};
use super::file;
use super::table::Table;
use crate::engine::error::{Error, Result};
use crate::engine::schema::{Schema, SchemaDigest};

pub struct Catalog {
    /// Sorted by name.
    pub tables: Vec<Table>,
    pub digest: SchemaDigest,
    /// Registered tables whose writes can no longer be trusted to be captured, each with the reason.
    pub broken: BTreeMap<String, String>,
    /// Some table is [`Triggers::Overtaken`].
    pub overtaken: bool,
    version: Version,
}

/// Of the file's schema, and of the connection's temporary one.
type Version = (i64, i64);

impl Catalog {
    pub fn load(connection: &Connection) -> Result<Self> {
        let (mut tables, mut broken, mut overtaken) = (Vec::new(), BTreeMap::new(), false);
        let mut select = connection.prepare_cached("SELECT id, name FROM localdb_tables ORDER BY name")?;
        for registered in select.query_map((), |row| <(i64, String)>::try_from(row))? {
            let (id, name) = registered?;
            let inspected = Table::inspect(connection, id, &name)
                .and_then(|table| Ok((capture::triggers(connection, &table)?, table)));
            let reason = match inspected {
                Ok((triggers, table)) if triggers != Triggers::Missing => {
                    overtaken |= triggers == Triggers::Overtaken;
                    tables.push(table);
                    continue;
                }
                Ok(_) => "its capture triggers are gone, as when a table is rebuilt or dropped".to_owned(),
                Err(Error::Refused { reason, .. }) => reason,
                Err(other) => return Err(other),
            };
            broken.insert(name, reason);
        }
        Ok(Self {
            digest: schema_of(&tables).digest(),
            tables,
            broken,
            overtaken,
            version: version(connection)?,
        })
    }

    /// The catalog as it is now, if any connection has changed the schema since this one was loaded.
    pub fn reload_if_stale(&self, connection: &Connection) -> Result<Option<Self>> {
        (version(connection)? != self.version).then(|| Self::load(connection)).transpose()
    }

    /// Puts the capture triggers ahead of the user's again, and mends what the open transaction, which began
    /// at oplog position `committed`, has logged meanwhile. See [`Triggers::Overtaken`].
    pub fn put_capture_first(&mut self, connection: &Connection, committed: i64) -> Result<()> {
        for table in &self.tables {
            if capture::triggers(connection, table)? == Triggers::Overtaken {
                capture::install_triggers(connection, table)?;
                capture::correct_entries(connection, table, committed)?;
            }
        }
        (self.overtaken, self.version) = (false, version(connection)?);
        Ok(())
    }

    /// For a write that has changed both the schema and rows, before [`Self::put_capture_first`].
    pub fn ensure_no_row_was_hidden(&self, connection: &Connection) -> Result<()> {
        for table in &self.tables {
            if let Some(trigger) = capture::trigger_that_can_hide_a_row(connection, table)? {
                let reason = format!(
                    "the new trigger {trigger:?} could hide this write's rows from the peer; create it in a write of its own"
                );
                return Err(Error::Refused { table: table.name().to_owned(), reason });
            }
        }
        Ok(())
    }

    pub fn schema(&self) -> Schema {
        schema_of(&self.tables)
    }

    pub fn by_name(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|table| table.name().eq_ignore_ascii_case(name))
    }

    /// The table's place in the schema, and the table.
    pub fn by_id(&self, id: i64) -> Result<(usize, &Table)> {
        let found = self.tables.iter().enumerate().find(|(_, table)| table.id == id);
        found.ok_or_else(|| {
            Error::Damaged(self.damage().unwrap_or_else(|| format!("table {id} is not registered")))
        })
    }

    pub fn damage(&self) -> Option<String> {
        self.broken.keys().find_map(|name| self.damage_to(name))
    }

    pub fn damage_to(&self, name: &str) -> Option<String> {
        let reason = self.broken.get(name)?;
        Some(format!("the replicated table {name:?} was changed from outside: {reason}"))
    }
}

fn schema_of(tables: &[Table]) -> Schema {
    Schema { tables: tables.iter().map(|table| table.schema.clone()).collect() }
}

fn version(connection: &Connection) -> Result<Version> {
    Ok((
        file::number(connection, "PRAGMA schema_version")?,
        file::number(connection, "PRAGMA temp.schema_version")?,
    ))
}
