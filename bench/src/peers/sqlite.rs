//! Plain SQLite, set up as LocalDb sets up its own writer.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::Connection;
use rusqlite::types::Value;
use tempfile::TempDir;

use super::Embedded;
use super::library::Library;
use crate::workload::SCHEMA;

pub const SQLITE: &str = "plain SQLite";

/// In an order in which a new file takes them.
const PRAGMAS: [&str; 10] = [
    "page_size",
    "auto_vacuum",
    "journal_mode",
    "synchronous",
    "journal_size_limit",
    "wal_autocheckpoint",
    "cache_size",
    "mmap_size",
    "temp_store",
    "recursive_triggers",
];

pub struct Sqlite {
    pub connection: Connection,
    name: &'static str,
    path: PathBuf,
    _folder: TempDir,
}

impl Sqlite {
    pub fn new() -> Result<Self> {
        Self::named(SQLITE)
    }

    pub fn named(name: &'static str) -> Result<Self> {
        let folder = TempDir::new()?;
        let path = folder.path().join("plain.db");
        let connection = Connection::open(&path)?;
        Library::paired()?.transact(&|model| {
            for pragma in PRAGMAS {
                let value: Value = model.pragma_query_value(None, pragma, |row| row.get(0))?;
                connection.pragma_update(None, pragma, value)?;
            }
            Ok(())
        })?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self { connection, name, path, _folder: folder })
    }

    /// What LocalDb's upkeep does after a large delete.
    pub fn shrink(&self) -> Result<()> {
        self.connection.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
        Ok(self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }
}

impl Embedded for Sqlite {
    fn name(&self) -> &'static str {
        self.name
    }

    fn path(&self) -> &Path {
        &self.path
    }

    fn transact(&self, work: &dyn Fn(&Connection) -> Result<()>) -> Result<()> {
        self.connection.prepare_cached("BEGIN IMMEDIATE")?.execute(())?;
        work(&self.connection)?;
        self.connection.prepare_cached("COMMIT")?.execute(())?;
        Ok(())
    }

    fn read(&self, work: &dyn Fn(&Connection) -> Result<()>) -> Result<()> {
        work(&self.connection)
    }
}
