//! Reads a table's definition, and refuses one that could not converge.

use rusqlite::{Connection, OptionalExtension};

use crate::error::{Error, Result};
use crate::schema::{Affinity, Column, TableSchema};

/// Each query yields the name of whatever is at fault in table `?1`; `{}` in the reason stands for it.
const REFUSALS: [(&str, &str); 6] = [
    (
        "SELECT '' WHERE NOT EXISTS (SELECT 1 FROM pragma_table_xinfo(?1, 'main') WHERE pk)",
        "it has no explicit primary key",
    ),
    (
        "SELECT name FROM pragma_table_xinfo(?1, 'main')
         WHERE pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1, 'main') WHERE origin = 'pk')",
        "its key {} is the rowid, which both nodes would hand out; declare the table WITHOUT ROWID, with no \
         AUTOINCREMENT",
    ),
    (
        "SELECT name FROM pragma_table_xinfo(?1, 'main') WHERE pk AND NOT \"notnull\"",
        "its key column {} is nullable; declare it NOT NULL",
    ),
    (
        "SELECT part.name FROM pragma_index_list(?1, 'main') AS list, pragma_index_xinfo(list.name, 'main') AS part
         WHERE list.origin = 'pk' AND part.key AND part.coll <> 'BINARY' COLLATE NOCASE",
        "its key column {} has a collation, so two spellings would be one row",
    ),
    (
        "SELECT name FROM pragma_index_list(?1, 'main') WHERE \"unique\" AND origin <> 'pk'",
        "it has a second UNIQUE index, {}, which rows from the two nodes could break together",
    ),
    (
        "SELECT \"table\" FROM pragma_foreign_key_list(?1, 'main')",
        "it has a foreign key to {}, which a delete on the other node could break",
    ),
];

/// `name` is in lower case.
pub fn table_schema(connection: &Connection, name: &str) -> Result<TableSchema> {
    let refuse = |reason: &str| Err(Error::Refused { table: name.to_owned(), reason: reason.to_owned() });
    if name.starts_with("localdb_") || name.starts_with("sqlite_") {
        return refuse("its name is reserved");
    }
    let listed: Option<(String, bool)> = connection
        .prepare_cached("SELECT type, strict FROM pragma_table_list(?) WHERE schema = 'main'")?
        .query_one([name], |row| row.try_into())
        .optional()?;
    let strict = match listed {
        None => return refuse("there is no such table"),
        Some((kind, strict)) if kind == "table" => strict,
        Some((kind, _)) if kind == "view" => return refuse("it is a view"),
        Some(_) => return refuse("it is a virtual table, or part of one"),
    };
    for (query, reason) in REFUSALS {
        let culprit = connection.prepare_cached(query)?.query_row([name], |row| row.get::<_, String>(0));
        if let Some(culprit) = culprit.optional()? {
            return refuse(&reason.replace("{}", &format!("{culprit:?}")));
        }
    }

    let mut select = connection.prepare_cached(
        "SELECT lower(name), type FROM pragma_table_xinfo(?, 'main') WHERE NOT hidden ORDER BY 1",
    )?;
    let columns = select.query_map([name], |row| {
        Ok(Column { name: row.get(0)?, affinity: Affinity::of(&row.get::<_, String>(1)?, strict) })
    })?;
    let mut select = connection
        .prepare_cached("SELECT lower(name) FROM pragma_table_xinfo(?, 'main') WHERE pk ORDER BY pk")?;
    let key = select.query_map([name], |row| row.get(0))?.collect::<Result<_, _>>()?;
    Ok(TableSchema { name: name.to_owned(), key, columns: columns.collect::<Result<_, _>>()? })
}
