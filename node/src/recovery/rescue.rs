//! Opens a copy of the file that is being replaced. If it is damaged, what can be read goes into a sound one.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context;
use rusqlite::{Connection, ErrorCode, Params, params_from_iter};

use super::backup;
use crate::alarms::salvage;
use crate::config::Config;
use crate::database::open_at;
use crate::deployment::cache;
use crate::engine::offline::{self, Check};
use crate::engine::{self, LocalDb};

pub struct Former {
    pub db: LocalDb,
    /// Whether `db` is the file as it was, with its history. Otherwise it has only the rows.
    pub is_whole: bool,
    pub problems: Vec<String>,
}

pub fn open(config: &Config, copy: &Path, rescued: &Path) -> anyhow::Result<Former> {
    let source = Connection::open(copy)?;
    if let Ok(Some(format)) = offline::format(&source) {
        backup::check_not_newer(format)
            .with_context(|| format!("cannot take the alarms out of {}", config.local_db.path.display()))?;
    }
    if matches!(offline::corruption(&source, Check::Full), Ok(None))
        && let Ok(db) = open_at(config, copy)
    {
        return Ok(Former { db, is_whole: true, problems: Vec::new() });
    }
    // With this, SQLite reads a file that is cut short, or whose schema is partly unreadable.
    source.execute_batch("PRAGMA writable_schema = ON")?;
    let (db, mut problems) = (open_at(config, rescued)?, Vec::new());
    for (table, has_rowids) in salvage::TABLES.into_iter().chain(cache::TABLES.map(|table| (table, true))) {
        problems.extend(db.write(|target| Rescue { source: &source, target, table, has_rowids }.run())?);
    }
    Ok(Former { db, is_whole: false, problems })
}

struct Rescue<'a> {
    source: &'a Connection,
    target: &'a Connection,
    table: &'static str,
    has_rowids: bool,
}

impl Rescue<'_> {
    /// Says what was left behind, if anything may have been.
    fn run(&self) -> engine::Result<Option<String>> {
        let (table, order) = (self.table, if self.has_rowids { "rowid" } else { "id" });
        let Some(damage) = self.copy(&format!("ORDER BY {order}"), ())? else { return Ok(None) };
        // A scan ends at the first bad page. The rows beyond are reached from the end, and through the indexes.
        self.copy(&format!("ORDER BY {order} DESC"), ())?;
        let (rowids, all_named) = self.indexed_rowids();
        let mut is_copied = self.target.prepare(&format!("SELECT 1 FROM {table} WHERE {order} = ?"))?;
        let mut lost = 0;
        for rowid in rowids {
            if !is_copied.exists([rowid])? {
                self.copy("WHERE rowid = ?", [rowid])?;
                lost += u64::from(!is_copied.exists([rowid])?);
            }
        }
        let count = if all_named { lost.to_string() } else { "an unknown number of".to_owned() };
        Ok(Some(format!("{count} rows of {table} could not be read: {damage}")))
    }

    /// Copies rows until the source fails, and says why it did. A failure of the disk is an error.
    fn copy(&self, clause: &str, parameters: impl Params) -> engine::Result<Option<rusqlite::Error>> {
        let (table, columns) = (self.table, if self.has_rowids { "rowid, *" } else { "*" });
        let mut select = match self.source.prepare_cached(&format!("SELECT {columns} FROM {table} {clause}"))
        {
            Ok(select) => select,
            Err(error) => return damage(error),
        };
        let names: Vec<_> = select.column_names().map(offline::quote).collect();
        let places = vec!["?"; names.len()].join(", ");
        let insert = format!("INSERT OR IGNORE INTO {table} ({}) VALUES ({places})", names.join(", "));
        let mut insert = match self.target.prepare_cached(&insert) {
            Ok(insert) => insert,
            Err(error) => return damage(error),
        };
        let mut rows = select.query(parameters)?;
        loop {
            match rows.next() {
                Ok(Some(row)) => {
                    let values = (0..names.len()).map(|at| row.get_ref_unwrap(at));
                    insert.execute(params_from_iter(values))?;
                }
                Ok(None) => return Ok(None),
                Err(error) => return damage(error),
            }
        }
    }

    /// The rowids that the table's indexes name, and whether some index was read to its end.
    fn indexed_rowids(&self) -> (BTreeSet<i64>, bool) {
        let (mut rowids, mut all_named) = (BTreeSet::new(), false);
        let indexes = || -> rusqlite::Result<Vec<String>> {
            let mut select = self.target.prepare("SELECT name FROM pragma_index_list(?)")?;
            select.query_map([self.table], |row| row.get(0))?.collect()
        };
        for index in indexes().unwrap_or_default() {
            let mut scan = || -> rusqlite::Result<()> {
                let mut select =
                    self.source.prepare(&format!("SELECT rowid FROM {} INDEXED BY {index}", self.table))?;
                select
                    .query_map((), |row| row.get(0))?
                    .try_for_each(|rowid| rowid.map(|id| _ = rowids.insert(id)))
            };
            all_named |= scan().is_ok();
        }
        (rowids, all_named)
    }
}

fn damage(error: rusqlite::Error) -> engine::Result<Option<rusqlite::Error>> {
    match error.sqlite_error_code() {
        Some(ErrorCode::SystemIoFailure | ErrorCode::DiskFull | ErrorCode::OutOfMemory) => Err(error.into()),
        _ => Ok(Some(error)),
    }
}
