//! The program that runs on each simulated node: its tables, its writes and what it can observe.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use localdb_engine::rusqlite::types::Value;
use localdb_engine::rusqlite::{Connection, Row};
use localdb_engine::{Error, Hlc, LocalDb, Result};

use crate::node::{Image, Node};

/// `x` and `y` are rows of `tags`, and the others rows of `notes`.
pub const KEYS: [char; 4] = ['w', 'x', 'y', 'z'];
/// An integer default in a REAL column changes type when it is read, which a parked row has to match.
pub const WIDEN: &str = "ALTER TABLE tags ADD COLUMN extra REAL DEFAULT 0";

/// A file with the tables registered and nothing written.
pub static TEMPLATE: LazyLock<Image> = LazyLock::new(|| {
    let node = Node::empty(|_| ());
    node.replicate("tags", "CREATE TABLE tags (name TEXT NOT NULL PRIMARY KEY, writer INTEGER)");
    node.replicate(
        "notes",
        "CREATE TABLE notes (name TEXT PRIMARY KEY, writer INTEGER, padding) WITHOUT ROWID",
    );
    node.close();
    node.image()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    /// The number of the transaction that stored it.
    pub writer: i64,
    /// The added column of `tags`, or the length of the padding in `notes`.
    pub extra: i64,
}

/// One node's rows, and what the engine says about them.
#[derive(Debug, PartialEq, Eq)]
pub struct View {
    pub rows: BTreeMap<char, Content>,
    /// The HLC of each live record.
    pub live: BTreeMap<char, Hlc>,
    pub parked: Vec<char>,
}

pub fn is_widened(db: &LocalDb) -> bool {
    db.tables().iter().flat_map(|table| &table.columns).any(|column| column.name == "extra")
}

pub fn put(tx: &Connection, key: char, writer: i64, widened: bool, padding_bytes: i64) -> Result<Content> {
    let (sql, extra) = match (table_of(key), widened) {
        ("tags", false) => ("REPLACE INTO tags SELECT ?, ? WHERE ? = 0", 0),
        ("tags", true) => ("REPLACE INTO tags VALUES (?, ?, ?)", writer + 1),
        _ => (
            "INSERT INTO notes VALUES (?, ?, zeroblob(?))
             ON CONFLICT DO UPDATE SET writer = excluded.writer, padding = excluded.padding",
            padding_bytes,
        ),
    };
    tx.prepare_cached(sql)?.execute((key.to_string(), writer, extra))?;
    Ok(Content { writer, extra })
}

/// Says whether there was a row.
pub fn delete(tx: &Connection, key: char) -> Result<bool> {
    let sql = format!("DELETE FROM {} WHERE name = ?", table_of(key));
    Ok(tx.prepare_cached(&sql)?.execute([key.to_string()])? > 0)
}

/// Makes `tags` refuse the peer's changes to `x` with that kind of RAISE, or with `None` take them again.
pub fn refuse(db: &LocalDb, raise: Option<&str>) -> Result<()> {
    let mut sql = String::new();
    for (event, row) in [("insert", "NEW"), ("delete", "OLD")] {
        sql += &format!("DROP TRIGGER IF EXISTS refuse_{event};");
        let Some(raise) = raise else { continue };
        let message = if raise == "ignore" { "" } else { ", 'refused'" };
        sql += &format!(
            "CREATE TRIGGER refuse_{event} BEFORE {event} ON tags
             WHEN {row}.name = 'x' AND NOT localdb_is_local_write() BEGIN SELECT RAISE({raise}{message}); END;"
        );
    }
    db.execute_batch(&sql)
}

/// Only reads, so that looking does not hide a missing fold.
pub fn view(db: &LocalDb) -> Result<View> {
    let key = |row: &Row<'_>| row.get::<_, u8>(0).map(char::from);
    let rows_sql = format!(
        "SELECT unicode(name), writer, CAST({} AS INTEGER) FROM tags
         UNION ALL SELECT unicode(name), writer, length(padding) FROM notes",
        if is_widened(db) { "extra" } else { "0" }
    );
    let live_sql =
        "SELECT unicode(CAST(substr(key, 3) AS TEXT)), hlc FROM localdb_versions WHERE NOT deleted";
    let parked = if db.stats().parked_rows > 0 { db.parked()? } else { Vec::new() };
    let is_parked = |key: &char| parked.iter().any(|row| row.key == [Value::Text(key.to_string())]);
    db.read(|connection| {
        let (mut rows, mut live) =
            (connection.prepare_cached(&rows_sql)?, connection.prepare_cached(live_sql)?);
        let rows =
            rows.query_map((), |row| Ok((key(row)?, Content { writer: row.get(1)?, extra: row.get(2)? })))?;
        let live = live.query_map((), |row| Ok((key(row)?, row.get(1)?)))?;
        Ok::<_, Error>(View {
            rows: rows.collect::<Result<_, _>>()?,
            live: live.collect::<Result<_, _>>()?,
            parked: KEYS.into_iter().filter(is_parked).collect(),
        })
    })
}

fn table_of(key: char) -> &'static str {
    if matches!(key, 'x' | 'y') { "tags" } else { "notes" }
}
