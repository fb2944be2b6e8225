//! One registered table: reads and writes its rows by their encoded key.

use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection, OptionalExtension, params_from_iter};

use super::{file, inspect};
use crate::error::{Error, Result};
use crate::schema::{Affinity, Column, TableSchema};
use crate::value;

pub struct Table {
    /// Local to this file. On the wire a table goes by its place in the schema.
    pub id: i64,
    pub schema: TableSchema,
    key_positions: Vec<usize>,
    select: String,
    upsert: String,
    delete: String,
}

/// A table's statements, prepared once for many rows.
pub struct Rows<'a> {
    connection: &'a Connection,
    table: &'a Table,
    select: Option<CachedStatement<'a>>,
    upsert: Option<CachedStatement<'a>>,
    delete: Option<CachedStatement<'a>>,
}

impl Table {
    pub fn inspect(connection: &Connection, id: i64, name: &str) -> Result<Self> {
        let schema = inspect::table_schema(connection, name)?;
        let position = |name: &String| schema.columns.iter().position(|column| &column.name == name);
        let key_positions = schema.key.iter().filter_map(position).collect();

        let table = format!("main.{}", quote(name));
        let columns = join(schema.columns.iter().map(|column| quote(&column.name)), ", ");
        let parameters = join(schema.columns.iter().map(|_| "?".to_owned()), ", ");
        let by_key =
            join(schema.key.iter().map(|name| format!("{} = ? COLLATE BINARY", quote(name))), " AND ");
        // Setting a key column costs an index write, and matters only where an equal key can have other
        // bits, as 1 and 1.0 or the two zeros do. A table that is all key needs something to set.
        let all_key = schema.columns.len() == schema.key.len();
        let settable = schema.columns.iter().filter(|column| {
            all_key
                || matches!(column.affinity, Affinity::Blob | Affinity::Real)
                || !schema.key.contains(&column.name)
        });
        let set = join(settable.map(|column| format!("{0} = excluded.{0}", quote(&column.name))), ", ");
        Ok(Self {
            select: format!("SELECT {columns} FROM {table} WHERE {by_key}"),
            // Without the alias, a table named `excluded` would be set to its own values.
            upsert: format!(
                "INSERT INTO {table} AS target ({columns}) VALUES ({parameters}) ON CONFLICT DO UPDATE SET {set}"
            ),
            delete: format!("DELETE FROM {table} WHERE {by_key}"),
            id,
            schema,
            key_positions,
        })
    }

    pub fn name(&self) -> &str {
        &self.schema.name
    }

    pub fn rows<'a>(&'a self, connection: &'a Connection) -> Rows<'a> {
        Rows { connection, table: self, select: None, upsert: None, delete: None }
    }

    pub fn count(&self, connection: &Connection) -> Result<i64> {
        file::number(connection, &format!("SELECT count(*) FROM main.{}", quote(self.name())))
    }

    pub fn key_of(&self, row: &[ValueRef<'_>]) -> Result<Vec<u8>> {
        if row.len() != self.schema.columns.len() {
            return Err(Error::Malformed("a row has the wrong number of values"));
        }
        Ok(value::key(self.key_positions.iter().map(|&position| row[position])))
    }

    /// The column names, to be stored beside a row that must outlive a change of schema.
    pub fn encoded_column_names(&self) -> Vec<u8> {
        value::key(self.schema.columns.iter().map(|column| column.name.as_str().into()))
    }

    /// Encodes what `ADD COLUMN` gave the rows that were there before it.
    pub fn push_default(&self, connection: &Connection, column: &Column, out: &mut Vec<u8>) -> Result<()> {
        let default: String = connection.query_one(
            "SELECT coalesce(dflt_value, 'NULL') FROM pragma_table_xinfo(?, 'main') WHERE name = ? COLLATE NOCASE",
            (self.name(), &column.name),
            |row| row.get(0),
        )?;
        // Only a real column converts its default as the table does, and takes a bare word for text.
        let (model, affinity) = (Connection::open_in_memory()?, column.affinity);
        let add_column = |default: &str| {
            model.execute_batch(&format!("ALTER TABLE model ADD COLUMN added {affinity:?} DEFAULT {default}"))
        };
        model.execute_batch("CREATE TABLE model (first); INSERT INTO model VALUES (0)")?;
        // An expression that is not constant can be added to an empty table only, so no row ever had it.
        add_column(&default)
            .or_else(|_| add_column(&format!("({default})")))
            .or_else(|_| add_column("NULL"))?;
        Ok(model.query_one("SELECT added FROM model", (), |row| {
            row.get_ref(0).map(|default| value::push(out, default))
        })?)
    }

    /// Gives the encoded key of every row.
    pub fn each_key(&self, connection: &Connection, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let columns = join(self.schema.key.iter().map(|name| quote(name)), ", ");
        let mut select = connection.prepare(&format!("SELECT {columns} FROM main.{}", quote(self.name())))?;
        let mut rows = select.query(())?;
        while let Some(row) = rows.next()? {
            take(&value::key((0..self.schema.key.len()).map(|column| row.get_ref_unwrap(column))))?;
        }
        Ok(())
    }
}

impl Rows<'_> {
    /// Encodes the row into `out`, and says whether there is one.
    pub fn read(&mut self, key: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        out.clear();
        let columns = self.table.schema.columns.len();
        let select = prepared(&mut self.select, self.connection, &self.table.select)?;
        let found = select.query_row(params_from_iter(value::decode(key)?), |row| {
            (0..columns).try_for_each(|column| row.get_ref(column).map(|value| value::push(out, value)))
        });
        Ok(found.optional()?.is_some())
    }

    /// Stores the row, or with `None` deletes it. False means that a trigger or conflict clause ignored that.
    pub fn write(&mut self, key: &[u8], row: Option<&[ValueRef<'_>]>) -> Result<bool> {
        if let Some(row) = row {
            let upsert = prepared(&mut self.upsert, self.connection, &self.table.upsert)?;
            return Ok(upsert.execute(params_from_iter(row))? == 1);
        }
        let delete = prepared(&mut self.delete, self.connection, &self.table.delete)?;
        Ok(delete.execute(params_from_iter(value::decode(key)?))? == 1 || !self.read(key, &mut Vec::new())?)
    }
}

fn prepared<'a, 's>(
    slot: &'s mut Option<CachedStatement<'a>>,
    connection: &'a Connection,
    sql: &str,
) -> Result<&'s mut CachedStatement<'a>> {
    Ok(match slot {
        Some(statement) => statement,
        None => slot.insert(connection.prepare_cached(sql)?),
    })
}

pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

fn join(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
